"""`streamer run`: start up, wait for what is not there yet, and keep a worker going."""

import asyncio
import functools
import gc
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any

import structlog
import torch
from redis.asyncio import Redis

from streamer.forecasting import warmup
from streamer.formats import encoder
from streamer.monitoring import server
from streamer.monitoring.health import Health
from streamer.monitoring.recorder import Recorder
from streamer.service.faults import cause_of, raise_if_lasting, report_unless_heard
from streamer.service.history_files import HistoryFiles
from streamer.service.membership import group_options, next_fetch
from streamer.service.models import Models
from streamer.service.resumption import start_new_group
from streamer.service.retraining import retrain_forever
from streamer.service.shared import Shared
from streamer.service.tasks import first_of
from streamer.service.topology import Topology
from streamer.service.worker import Worker
from streamer.settings import Settings
from streamer.storage.consumer import open_consumer, pace
from streamer.storage.kafka import KAFKA_ERRORS, KafkaUnreachable, connect_admin
from streamer.storage.offsets import Offsets
from streamer.storage.producer import open_producer, watch
from streamer.storage.redis import connect_redis

_RETRY_SECONDS = 1
_PREPARED_POLL_SECONDS = 0.05

log = structlog.get_logger()


async def run(settings: Settings, stop: asyncio.Event) -> None:
    """Serve until `stop` is set, then commit and checkpoint. It waits out outages.

    Raises StreamerError for what waiting would not cure. It handles no signals and leaves logging as it is.
    """
    asyncio.get_running_loop().set_exception_handler(report_unless_heard)
    async with connect_redis(settings.redis) as redis:
        await _Daemon(settings, redis, stop).run()


class _Daemon:
    def __init__(self, settings: Settings, redis: Redis, stop: asyncio.Event) -> None:
        self._settings, self._redis, self._stop = settings, redis, stop
        self._health = Health(settings.monitoring.stuck_after)
        self._recorder = Recorder(settings)
        self._models = Models(settings, redis)
        self._history_files: HistoryFiles | None = None
        self._worker: Worker | None = None
        self._prepared = self._after_outage = False
        self._may_be_new = settings.kafka.start == "latest"

    async def run(self) -> None:
        async with server.serve(self._settings.http, self._health, self._measure) as url:
            log.info("Starting", group=self._settings.kafka.group, delivery=self._settings.kafka.delivery, metrics=url)
            chores = self._prepare(), self._models.follow(), self._retrain()
            await first_of(self._serve(), self._stop_before_work(), *map(_and_wait, chores))
        log.info("Stopped")

    async def _stop_before_work(self) -> None:
        """A worker stops by itself. While there is none, there is nothing to save."""
        await self._stop.wait()
        while self._worker:
            await asyncio.sleep(_RETRY_SECONDS)

    async def _serve(self) -> None:
        while True:
            try:
                return await self._work()
            except KafkaUnreachable as error:
                log.error("Waiting for Kafka", cause=str(error))
            except KAFKA_ERRORS as error:
                raise_if_lasting(error, self._settings.kafka)
                log.error("Lost touch with Kafka: connecting again", cause=repr(cause_of(error)))
            self._worker, self._after_outage = None, True
            await self._pause("Kafka")

    async def _prepare(self) -> None:
        """Beside the first words with Kafka, so that what a new group takes for history ends at its start."""
        # Batches are too small for a second thread to pay, and scaling out is by processes.
        torch.set_num_threads(1)
        # Compiling would starve the heartbeat if it waited for the first reading.
        for warm_up in (warmup.warm_up, encoder.warm_up):
            await asyncio.to_thread(warm_up)
        if self._settings.state.history_files:
            self._history_files = await asyncio.to_thread(HistoryFiles, self._settings)
        gc.freeze()  # A collection that walked all of torch's and numba's objects would stall the loop.
        self._prepared = True

    async def _work(self) -> None:
        settings, kafka = self._settings, self._settings.kafka
        async with connect_admin(kafka) as admin:
            topology, offsets = Topology(settings, admin), Offsets(admin, kafka)
            if self._after_outage:
                offsets.note_outage()
            await self._await_input(topology)
            if self._may_be_new:
                await start_new_group(kafka, offsets, self._redis, topology.input_partitions)
                self._may_be_new = False
            while not self._prepared:
                await self._pause("start-up", _PREPARED_POLL_SECONDS)
            async with AsyncExitStack() as stack:
                plain = kafka.delivery == "at_least_once"
                producer = await stack.enter_async_context(open_producer(kafka)) if plain else None
                consumer = await stack.enter_async_context(open_consumer(kafka, **group_options(kafka)))
                pace(consumer, functools.partial(next_fetch, kafka))
                own = self._redis, topology, self._models, self._history_files, self._recorder
                self._worker = Worker(Shared(settings, admin, offsets, producer, *own), consumer, self._health)
                await first_of(self._worker.run(self._stop), *([watch(producer)] if producer else []))

    async def _await_input(self, topology: Topology) -> None:
        await topology.refresh_since(time.monotonic())
        while not topology.inputs:
            # A topic that comes while we wait holds no history: all of it is live.
            self._may_be_new = False
            log.error("Waiting for an input topic", cause=await topology.explain_missing())
            await self._pause(f"the input topic {', '.join(topology.missing)}")
            await topology.refresh_since(time.monotonic())

    async def _pause(self, waiting_for: str, seconds: float = _RETRY_SECONDS) -> None:
        self._health.waiting_for = waiting_for
        self._health.beat()
        await asyncio.sleep(seconds)

    async def _retrain(self) -> None:
        while self._health.waiting_for:
            await asyncio.sleep(_RETRY_SECONDS)
        await retrain_forever(self._settings, self._redis, skill=lambda: self._recorder.quality.skill)

    def _measure(self) -> None:
        if self._worker:
            self._worker.measure()


async def _and_wait(chore: Coroutine[Any, Any, None]) -> None:
    """A chore that fails stops the daemon. One that is done does not."""
    await chore
    await asyncio.Future()
