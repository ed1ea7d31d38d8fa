"""Starts each round in a child process, whose crash or hang is no more than a failed round."""

import asyncio
import time
from collections.abc import Callable

import structlog
from redis.asyncio import Redis

from streamer.errors import StreamerError
from streamer.monitoring import metrics
from streamer.service.retraining.lease import Lease
from streamer.service.retraining.process import TrainerFailed, train_in_child
from streamer.service.retraining.schedule import Schedule
from streamer.settings import Settings
from streamer.storage.redis import REDIS_ERRORS
from streamer.storage.registry import Registry, RoundRecord

_LOOK_EVERY = 1
_WAIT_AFTER_OUTAGE = 10

log = structlog.get_logger()


async def retrain_forever(settings: Settings, redis: Redis, skill: Callable[[], float]) -> None:
    """Returns at once where training is off, and otherwise runs until it is cancelled, through any outage."""
    schedule = Schedule(settings.training, time.time())
    registry, lease = Registry(redis, settings.kafka.group), Lease(redis, settings.kafka.group)
    while settings.training.every:
        await asyncio.sleep(_LOOK_EVERY)
        try:
            if schedule.due(time.time(), skill()) and await lease.take():
                async with lease.kept():
                    # Another worker may have done the round.
                    schedule.note((await registry.catalogue()).index.rounds)
                    if why := schedule.due(time.time(), skill()):
                        await _supervise(settings, registry, lease, why)
                        schedule.note((await registry.catalogue()).index.rounds)
        except Exception as error:  # Nothing that goes wrong here may stop the worker.
            expected = isinstance(error, (*REDIS_ERRORS, StreamerError))
            log.warning("Retraining is held up, and will try again", cause=str(error), exc_info=not expected)
            await asyncio.sleep(_WAIT_AFTER_OUTAGE)


async def _supervise(settings: Settings, registry: Registry, lease: Lease, why: str) -> None:
    log.info("Retraining", why=why)
    try:
        with metrics.RETRAIN_RUNNING.track_inprogress():
            record = await train_in_child(settings, abandon=lambda: lease.lost)
    except TrainerFailed as failure:
        metrics.RETRAINS.labels("failed").inc()
        log.warning("Retraining failed; the serving model stays", reason=failure.reason, exception=failure.output)
        await registry.record(RoundRecord("failed", failure.reason, against=(await registry.current()).id))
    else:
        metrics.RETRAINS.labels(record.verdict).inc()
        log.info("Retraining finished", verdict=record.verdict, model=record.model, reason=record.reason)
