"""One member of the consumer group: it takes up and lays down duties as partitions come and go."""

import asyncio
import gc
import time
from collections.abc import Collection, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition

from streamer.monitoring import metrics
from streamer.monitoring.health import Health
from streamer.service.duties import Duty, Forwarding, Serving
from streamer.service.membership import Membership
from streamer.service.rounds import Rounds
from streamer.service.shared import Shared
from streamer.service.tasks import end, first_of
from streamer.storage.kafka import KAFKA_ERRORS

_SECONDS_TO_DRAIN = 2
_SECONDS_TO_STOP = 20  # Container runtimes commonly kill after 30.
_TICK_SECONDS = 0.25

Role = tuple[type[Duty], int]
"""A duty, and the number of partitions that it reads. When either changes, it starts again."""

log = structlog.get_logger()


class Worker:
    def __init__(self, shared: Shared, consumer: AIOKafkaConsumer, health: Health) -> None:
        self._shared, self._topology, self._health = shared, shared.topology, health
        self._membership = Membership(consumer, self._drain, self._take_up)
        self._rounds = Rounds(shared)
        self._duties: dict[TopicPartition, tuple[Role, Duty, asyncio.Task[None]]] = {}
        self._lags: dict[TopicPartition, int] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._kafka_answers = True
        self._stopping = False

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop`, then commit and checkpoint. Raises if the consumer fails, or a duty meets a lasting fault."""
        try:
            await first_of(self._work(stop), self._rounds.run())
        finally:
            self._stopping = True
            await end(list(self._tasks))

    def measure(self) -> None:
        """Set the gauges, for a scrape."""
        duties = [duty for _, duty, _ in self._duties.values()]
        engines = [duty.flow.state.engine for duty in self._serving if duty.flow]
        metrics.PARTITIONS.labels("serving").set(sum(duty.ready for duty in duties))
        metrics.PARTITIONS.labels("restoring").set(sum(not duty.ready for duty in duties))
        metrics.STREAMS.set(sum(engine.stream_count for engine in engines))
        metrics.SERIES.set(sum(engine.series_count for engine in engines))
        metrics.WARM_SERIES.set(sum(engine.warm_count() for engine in engines))
        fullest = max((engine.series_count for engine in engines), default=0)
        metrics.SERIES_LIMIT_USED.set(fullest / self._shared.settings.limits.series)
        restoring = [duty.recovery.progress if duty.recovery else 0 for duty in self._serving if not duty.ready]
        metrics.PRIMING_PROGRESS.set(1 - (len(restoring) - sum(restoring)) / max(len(self._serving), 1))
        metrics.CHECKPOINT_AGE.set(max((d.checkpointer.age for d in self._serving if d.checkpointer), default=0))
        metrics.LAG.clear()
        for partition, lag in self._lags.items():
            metrics.LAG.labels(*partition).set(lag)

    @property
    def _serving(self) -> list[Serving]:
        return [duty for _, duty, _ in self._duties.values() if isinstance(duty, Serving)]

    async def _work(self, stop: asyncio.Event) -> None:
        loops = self._poll(), self._follow_topology(), self._discover(), self._report(), self._fail()
        await first_of(stop.wait(), *loops)
        self._stopping, self._health.waiting_for = True, "shutdown"
        await self._finish()

    def _take_up(self, assigned: Collection[TopicPartition]) -> None:
        """A partition that stays, with the same duty, goes on undisturbed."""
        roles = {partition: role for partition in assigned if (role := self._role(partition))}
        for partition, (role, _, task) in list(self._duties.items()):
            if roles.get(partition) != role:
                task.cancel()
                del self._duties[partition]
                self._lags.clear()
                self._shared.recorder.forget_watched()
                log.info("Left a partition", topic=partition.topic, partition=partition.partition)
        for partition, role in roles.items():
            if partition not in self._duties and not self._stopping:
                duty = role[0](self._shared, self._membership, self._rounds, partition)
                self._tasks.add(task := asyncio.create_task(duty.run()))
                task.add_done_callback(self._note_end)
                self._duties[partition] = role, duty, task
        self._shared.partition_count = max(1, len(self._duties))
        self._judge_readiness()

    def _note_end(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        # Its state is held in cycles, which a quiet worker would not collect for a long time.
        if not self._stopping:
            task.get_loop().call_later(_TICK_SECONDS, gc.collect)
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)

    async def _fail(self) -> None:
        await self._failure

    def _role(self, partition: TopicPartition) -> Role | None:
        if not self._topology.is_rekeyed(partition.topic):
            return (Serving, 1) if partition.topic in self._topology.subscription else None
        return (Forwarding, self._topology.count(partition.topic)) if partition.partition == 0 else None

    async def _poll(self) -> NoReturn:
        while True:
            await self._membership.poll()
            self._health.beat()

    async def _follow_topology(self) -> NoReturn:
        while True:
            self._topology.changed.clear()
            self._membership.subscribe(self._topology.subscription)
            if self._membership.settled.is_set():
                self._take_up(self._membership.consumer.assignment())
            await self._topology.changed.wait()

    async def _discover(self) -> NoReturn:
        interval = self._shared.settings.kafka.discovery_interval
        while True:
            await asyncio.sleep(interval if self._kafka_answers and not self._topology.missing else min(interval, 1))
            try:
                await self._topology.refresh_since(time.monotonic())
                if self._topology.missing:
                    log.error("Waiting for an input topic", cause=await self._topology.explain_missing())
                await self._topology.judge_again()
            except KAFKA_ERRORS as error:
                log.error("Kafka does not answer", cause=repr(error))
                self._kafka_answers = False
            else:
                self._kafka_answers = True

    async def _report(self) -> NoReturn:
        while True:
            # A poll does not return during a rebalance, which lasts as long as Kafka is down.
            if not self._membership.settled.is_set():
                self._health.beat()
            if self._membership.lost_its_coordinator:
                self._shared.offsets.note_outage()
            self._judge_readiness()
            for _, duty, _ in list(self._duties.values()):
                self._lags |= await duty.lags()
            await asyncio.sleep(_TICK_SECONDS)

    def _judge_readiness(self) -> None:
        obstacles = {
            "shutdown": self._stopping,
            "Kafka": not self._kafka_answers,
            f"the input topic {', '.join(self._topology.missing)}": bool(self._topology.missing),
            "the consumer group": not self._membership.settled.is_set(),
            "state to be restored": not all(duty.ready for _, duty, _ in self._duties.values()),
        }
        self._health.waiting_for = next((obstacle for obstacle, present in obstacles.items() if present), None)

    async def _drain(self) -> None:
        """Commit what is in hand, so that a partition that moves repeats no work."""
        await _all_within(_SECONDS_TO_DRAIN, [duty.flow.drain() for duty in self._serving if duty.flow])

    async def _finish(self) -> None:
        await _all_within(_SECONDS_TO_STOP / 4, [duty.flow.drain() for duty in self._serving if duty.flow])
        saves = [duty.checkpointer.save_now() for duty in self._serving if duty.checkpointer]
        if not await _all_within(_SECONDS_TO_STOP * 3 / 4, saves):
            log.warning("Stopping before the last checkpoint is complete: the next start replays the rest")


async def _all_within(seconds: float, work: list[Coroutine[Any, Any, None]]) -> bool:
    """What a flow that fails meanwhile leaves undone, its partition's next recovery makes up for."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asyncio.gather(*work, return_exceptions=True)
        return True
    return False
