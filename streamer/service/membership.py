"""The worker's place in the consumer group, and the one loop that fetches for all its partitions."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.errors import OffsetOutOfRangeError

from streamer.service.inbox import Inbox
from streamer.settings.serving import KafkaSettings
from streamer.storage.consumer import park

_POLL_MS = 1000
_POLL_MS_WHILE_ANY_IS_FULL = 4
_ROUND_SECONDS, _FETCH_SECONDS, _LONGEST_REST_SECONDS = 0.003, 0.004, 0.01


def group_options(kafka: KafkaSettings) -> dict[str, object]:
    session_ms = int(1000 * kafka.session_timeout)
    return {
        "group_id": kafka.group,
        "session_timeout_ms": session_ms,
        "heartbeat_interval_ms": min(1000, session_ms // 4),
        "metadata_max_age_ms": int(1000 * kafka.discovery_interval),
        # A partition that has just been restored waits this long for the others' fetch to return.
        "fetch_max_wait_ms": 250,
        # The assignor keeps its state on the class, so each consumer needs a class of its own.
        "partition_assignment_strategy": (type("Sticky", (StickyPartitionAssignor,), {}),),
    }


def next_fetch(kafka: KafkaSettings, now: float) -> float:
    """A fetch costs the same for one record as for hundreds, so a trickle is left to gather for as long as is free.

    That is while a round runs, or with transactions until just before the commits' tick, in a few even steps.
    """
    if kafka.delivery == "at_least_once":
        return now + _ROUND_SECONDS
    step = kafka.commit_interval / math.ceil(kafka.commit_interval / _LONGEST_REST_SECONDS)
    return ((now + _FETCH_SECONDS) // step + 1) * step - _FETCH_SECONDS


class Membership(ConsumerRebalanceListener):
    """Every assigned partition is paused, except while `feed` runs for it."""

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        before_rebalance: Callable[[], Awaitable[None]],
        assigned: Callable[[Collection[TopicPartition]], None],
    ) -> None:
        self.consumer = consumer
        self.settled = asyncio.Event()
        """Set while no rebalance is under way."""
        self._before_rebalance, self._assigned = before_rebalance, assigned
        self._had_coordinator = False
        self._inboxes: dict[TopicPartition, Inbox] = {}
        self._interruptions: dict[TopicPartition, asyncio.Future[None]] = {}

    @property
    def lost_its_coordinator(self) -> bool:
        self._had_coordinator |= (known := self.consumer._coordinator.coordinator_id is not None)
        return self._had_coordinator and not known

    def subscribe(self, topics: set[str]) -> None:
        if topics and topics != self.consumer.subscription():
            self.settled.clear()
            self.consumer.subscribe(topics, listener=self)

    async def on_partitions_revoked(self, _: Collection[TopicPartition]) -> None:
        # The protocol revokes every partition. Which of them leave is known only once the new ones are assigned.
        self.settled.clear()
        await self._before_rebalance()

    def on_partitions_assigned(self, partitions: Collection[TopicPartition]) -> None:
        # Not a coroutine: records would be delivered while it waited, and no heartbeat sent.
        park(self.consumer, partitions)
        for partition in list(self._inboxes):
            self._interrupt(partition)
        self.settled.set()
        self._assigned(partitions)

    async def feed(self, partition: TopicPartition, inbox: Inbox) -> None:
        """Keep filling `inbox`. Returns after a rebalance, and raises when its position has left the topic."""
        while not self.settled.is_set():
            await self.settled.wait()
        self.consumer.seek(partition, inbox.position)
        self.consumer.resume(partition)
        self._inboxes[partition] = inbox
        self._interruptions[partition] = interruption = asyncio.get_running_loop().create_future()
        try:
            await interruption
        finally:
            if self._inboxes.get(partition) is inbox:
                self._interrupt(partition)

    async def poll(self) -> None:
        """Fetch once. A full inbox is passed over, which stops its fetches: that is the back pressure."""
        if (fetcher := self.consumer._fetcher.error_future).done():
            fetcher.result()  # Nothing else would tell that it has died.
        hungry = [partition for partition, inbox in self._inboxes.items() if not inbox.full]
        try:
            if len(hungry) == len(self._inboxes):
                fetched = await self.consumer.getmany(timeout_ms=_POLL_MS)
            elif hungry:
                fetched = await self.consumer.getmany(*hungry, timeout_ms=_POLL_MS_WHILE_ANY_IS_FULL)
            else:
                return await asyncio.sleep(_POLL_MS_WHILE_ANY_IS_FULL / 1000)
        except OffsetOutOfRangeError as error:
            # The others seek again too, since an exception may drop records that were already counted as read.
            for partition in list(self._inboxes):
                self._interrupt(partition, error if partition in error.args[0] else None)
            return None
        for partition, records in fetched.items():
            self._inboxes[partition].put(records)
        # getmany never yields while it has records.
        return await asyncio.sleep(0)

    async def lag(self, partition: TopicPartition, answered: int) -> int | None:
        """How many records follow the offset `answered`, or None while that is unknown."""
        if not self.settled.is_set() or (inbox := self._inboxes.get(partition)) is None:
            return None
        if (end := self.consumer.last_stable_offset(partition)) is None:
            return None
        # Not simply the difference, since transaction markers at the end would count for ever.
        return max(0, end - await self.consumer.position(partition)) + inbox.position - answered

    def _interrupt(self, partition: TopicPartition, error: Exception | None = None) -> None:
        del self._inboxes[partition]
        if partition in self.consumer.assignment():
            self.consumer.pause(partition)
        if not (interruption := self._interruptions.pop(partition)).done():
            interruption.set_exception(error) if error else interruption.set_result(None)
