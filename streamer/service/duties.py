"""What a worker does with a partition for as long as it holds it, through any number of failures."""

import asyncio
import gc
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NoReturn

import structlog
from aiokafka import TopicPartition

from streamer.service.checkpointer import Checkpointer
from streamer.service.faults import InDoubt, cause_of, raise_if_lasting, raise_if_without_transactions
from streamer.service.flow import Flow
from streamer.service.forwarder import Forwarder
from streamer.service.membership import Membership
from streamer.service.recovery import Recovery
from streamer.service.rounds import Rounds
from streamer.service.shared import Shared
from streamer.service.tasks import first_of
from streamer.service.topology import Rekeyed
from streamer.storage.checkpoints import Checkpoint
from streamer.storage.kafka import KAFKA_ERRORS
from streamer.storage.offsets import Position
from streamer.storage.outlet import Outlet
from streamer.storage.redis import REDIS_ERRORS

# Long enough for a worker that has lost its place to hear so, before it would fence its successor in turn.
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 4


class Duty(ABC):
    def __init__(self, shared: Shared, membership: Membership, rounds: Rounds, partition: TopicPartition) -> None:
        self.partition, self._rounds = partition, rounds
        self._shared, self._membership, self._kafka = shared, membership, shared.settings.kafka
        self._log = structlog.get_logger().bind(topic=partition.topic, partition=partition.partition)

    @property
    @abstractmethod
    def ready(self) -> bool: ...

    @abstractmethod
    async def lags(self) -> dict[TopicPartition, int]: ...

    @abstractmethod
    async def _attempt(self) -> None:
        """Recover from what is committed, then work until something fails."""

    async def run(self) -> None:
        """Until it is cancelled, which it never misses. Raises only what no retry would cure."""
        await first_of(self._persist())

    async def _persist(self) -> NoReturn:
        pause = _FIRST_PAUSE
        while True:
            await self._membership.settled.wait()
            started = time.monotonic()
            try:
                await self._attempt()
            except Rekeyed:
                pass  # The worker hands out new duties as soon as it sees the internal topic.
            except (*KAFKA_ERRORS, InDoubt) as error:
                raise_if_lasting(error, self._kafka)
                cause = repr(cause_of(error))
                self._log.warning("In doubt about a partition: dropping its state to recover it", cause=cause)
            # Tracebacks hold the old state in cycles. It must be gone before the new one is loaded.
            gc.collect()
            pause = _FIRST_PAUSE if time.monotonic() - started > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    @asynccontextmanager
    async def _outlet(self, name: str | None) -> AsyncIterator[Outlet]:
        outlet = Outlet(self._kafka, name, self._shared.offsets, self._membership.consumer, self._shared.producer)
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(outlet)
            except KAFKA_ERRORS as error:
                if name and not self._shared.has_transacted:
                    await raise_if_without_transactions(error, self._shared.admin, self._kafka, name)
                raise
            self._shared.has_transacted |= outlet.transactional
            yield outlet

    async def _settle(self, outlet: Outlet, partition: TopicPartition) -> Position | None:
        """What is committed of a partition that has been served directly."""
        topics = self._kafka.output_topic, self._kafka.dead_letter_topic
        outputs = [TopicPartition(topic, partition.partition) for topic in topics]
        return (await outlet.settle([partition], outputs)).get(partition)

    def _fence(self, partition: TopicPartition) -> str | None:
        """The transactional id that every owner of `partition` uses."""
        exactly_once = self._kafka.delivery == "exactly_once"
        return f"{self._kafka.group}:{partition.topic}:{partition.partition}" if exactly_once else None


class Serving(Duty):
    """Forecasts a partition's readings."""

    recovery: Recovery | None = None
    flow: Flow | None = None
    checkpointer: Checkpointer | None = None

    @property
    def ready(self) -> bool:
        return self.flow is not None

    async def lags(self) -> dict[TopicPartition, int]:
        lag = await self.flow.lag() if self.flow else None
        return {} if lag is None else {self.partition: lag}

    async def _attempt(self) -> None:
        shared = self._shared
        try:
            async with self._outlet(self._fence(self.partition)) as outlet:
                # Asked behind the fence: a forwarder that starts later takes the fence in turn.
                await shared.topology.refresh_since(time.monotonic())
                await shared.topology.ensure_judged(self.partition.topic)
                committed = await self._settle(outlet, self.partition)
                self.recovery = Recovery(shared, self.partition, outlet)
                state = await self.recovery.run(committed)
                self.flow = Flow(shared, self._membership, self._rounds, outlet, state)
                self.checkpointer = Checkpointer(shared, self.flow, self.recovery.checkpoint)
                await first_of(self.flow.run(), self.checkpointer.run())
        finally:
            self.recovery = self.flow = self.checkpointer = None


class Forwarding(Duty):
    """Re-keys a whole topic. It falls to whoever holds partition 0, as only one reader can merge them all by time."""

    _forwarder: Forwarder | None = None

    @property
    def ready(self) -> bool:
        return self._forwarder is not None

    async def lags(self) -> dict[TopicPartition, int]:
        return self._forwarder.lags() if self._forwarder else {}

    async def _attempt(self) -> None:
        topic = self.partition.topic
        await self._shared.topology.refresh_since(time.monotonic())
        partitions = [TopicPartition(topic, number) for number in range(self._shared.topology.count(topic))]
        # Shut out anyone who still forecasts straight from the topic.
        for partition in filter(self._fence, partitions):
            async with self._outlet(self._fence(partition)) as outlet:
                await self._settle(outlet, partition)
        try:
            # A transaction in either mode of delivery, because a record forwarded twice would be learned twice.
            async with self._outlet(f"{self._kafka.group}:{topic}:rekey") as outlet:
                await self._delete_checkpoints(partitions)
                self._forwarder = Forwarder(self._shared, partitions, outlet)
                await self._forwarder.run()
        finally:
            self._forwarder = None

    async def _delete_checkpoints(self, partitions: list[TopicPartition]) -> None:
        """Those from before the topic was re-keyed. They would never expire, but do no harm if they stay."""
        with suppress(*REDIS_ERRORS):
            for partition in partitions:
                await Checkpoint(self._shared.redis, self._kafka.group, partition).delete()
