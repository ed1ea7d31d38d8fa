"""The consumer that serving and history share."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager
from typing import Any

import aiokafka.consumer.fetcher
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.record.default_records import DefaultRecord

from streamer.settings.servers import KafkaConnection
from streamer.storage.kafka import client_options

Record = DefaultRecord
"""It has `key`, `value`, `headers`, `timestamp` and `offset`."""

_FETCH_BYTES = 512 << 10
_STOP_TIMEOUT = 3


@asynccontextmanager
async def open_consumer(kafka: KafkaConnection, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    """A started consumer of committed Records. It reads only from where it is told to seek."""
    consumer = AIOKafkaConsumer(
        **client_options(kafka),
        isolation_level="read_committed",
        # Any other choice would pass over records that have aged out without a word.
        auto_offset_reset="none",
        enable_auto_commit=False,
        max_partition_fetch_bytes=_FETCH_BYTES,
        fetch_max_bytes=8 * _FETCH_BYTES,
        value_deserializer=_BARE,
        **options,
    )
    try:
        await consumer.start()
        yield consumer
    finally:
        await asyncio.shield(_close(consumer))


def hold(consumer: AIOKafkaConsumer, partitions: Collection[TopicPartition]) -> None:
    """Take `partitions` outside any group, and fetch nothing yet."""
    consumer.assign(list(partitions))
    park(consumer, partitions)


def park(consumer: AIOKafkaConsumer, partitions: Collection[TopicPartition]) -> None:
    """Pause them. Any position will do, but one without would be looked up, and might raise."""
    for partition in partitions:
        consumer.seek(partition, 0)
        consumer.pause(partition)


def pace(consumer: AIOKafkaConsumer, next_fetch: Callable[[float], float]) -> None:
    """After a broker has sent records at some monotonic time, ask it for more only at `next_fetch` of that time.

    A backlog is fetched at once.
    """
    fetch, due = consumer._fetcher._proc_fetch_request, dict[int, float]()

    async def fetch_when_due(assignment: Any, broker: int, request: Any) -> bool:
        try:
            if (wait := due.get(broker, 0) - time.monotonic()) > 0 and not _is_behind(assignment, request):
                await asyncio.sleep(wait)
        except asyncio.CancelledError:
            return False  # The fetcher expects this of the fetches that it cancels.
        if delivered := await fetch(assignment, broker, request):
            due[broker] = next_fetch(time.monotonic())
        return delivered

    consumer._fetcher._proc_fetch_request = fetch_when_due


def _is_behind(assignment: Any, request: Any) -> bool:
    return any(
        offset < (assignment.state_value(TopicPartition(topic, number)).lso or 0)
        for topic, partitions in request.topics
        for number, offset, _ in partitions
    )


async def cancel_for_good(task: asyncio.Task[Any] | None) -> None:
    """aiokafka's background tasks may swallow a cancellation and carry on."""
    while task and not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=0.01)


async def _close(consumer: AIOKafkaConsumer) -> None:
    """`stop` alone may never end, as when no broker answers, or may end halfway by one of its own cancellations."""
    await cancel_for_good(consumer._fetcher and consumer._fetcher.error_future)
    stopping = asyncio.gather(consumer.stop(), return_exceptions=True)
    await asyncio.wait([stopping], timeout=_STOP_TIMEOUT)
    for name in ("_coordination_task", "_heartbeat_task", "_commit_refresh_task"):
        await cancel_for_good(getattr(consumer._coordinator, name, None))
    await consumer._client.close()


_BARE = object()


class _BareRecords(aiokafka.consumer.fetcher.PartitionRecords):
    """Hands our consumers the parser's own records. Copying each into a ConsumerRecord costs more than decoding it."""

    def _unpack_records(self) -> Iterator[Any]:
        if self._value_deserializer is _BARE:
            self._consumer_record = lambda _, record: record
        return super()._unpack_records()

    def __iter__(self) -> Iterator[Any]:
        return self._records_iterator


aiokafka.consumer.fetcher.PartitionRecords = _BareRecords
