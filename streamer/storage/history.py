"""Reading what topics already hold, outside any consumer group. Every call may raise one of KAFKA_ERRORS."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import OffsetOutOfRangeError

from streamer.settings.serving import KafkaSettings
from streamer.storage.consumer import Record, hold, open_consumer
from streamer.storage.kafka import connect_admin
from streamer.storage.topics import partition_counts

_STALL_TIMEOUT = 60


class Log:
    """Reads one partition at a time."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer

    async def spans(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, range]:
        """The offsets that can be read now. Transaction markers and compaction leave gaps among them."""
        hold(self._consumer, partitions)
        beginnings = await self._consumer.beginning_offsets(partitions)
        ends = await self._consumer.end_offsets(partitions)
        return {partition: range(beginnings[partition], ends[partition]) for partition in partitions}

    async def read(self, partition: TopicPartition, offsets: range) -> AsyncGenerator[list[Record], None]:
        """The committed records at `offsets`, less any that have aged out, in batches that are never empty."""
        consumer, position, moved = self._consumer, offsets.start, time.monotonic()
        hold(consumer, [partition])
        consumer.seek(partition, position)
        consumer.resume(partition)
        # Go by position: the last offsets may be a transaction's marker, which is never delivered.
        while position < offsets.stop:
            try:
                records = (await consumer.getmany(timeout_ms=100)).get(partition, [])
            except OffsetOutOfRangeError:
                beginning = (await consumer.beginning_offsets([partition]))[partition]
                if beginning <= position:
                    raise
                consumer.seek(partition, beginning)
                records = []
            if (reached := await consumer.position(partition)) > position:
                # Let the next fetch go out before the caller gets busy.
                await asyncio.sleep(0)
                if reached > offsets.stop:
                    records = [record for record in records if record.offset < offsets.stop]
                if records:
                    yield records
                position, moved = reached, time.monotonic()
            elif time.monotonic() - moved > _STALL_TIMEOUT:
                raise TimeoutError(f"{partition.topic} has given no record for {_STALL_TIMEOUT} s")

    async def tail(
        self, partitions: Collection[TopicPartition], records: int
    ) -> AsyncIterator[tuple[TopicPartition, list[Record]]]:
        """The newest `records` or fewer, one partition after another."""
        for partition, offsets in newest(await self.spans(partitions), records).items():
            async for batch in self.read(partition, offsets):
                yield partition, batch


@asynccontextmanager
async def open_log(kafka: KafkaSettings) -> AsyncIterator[Log]:
    # A fetch that waits at the end of a partition holds up whatever is asked of that broker next.
    async with open_consumer(kafka, fetch_max_wait_ms=10) as consumer:
        yield Log(consumer)


async def read_tail(kafka: KafkaSettings, records: int) -> AsyncIterator[tuple[TopicPartition, list[Record]]]:
    """The input topics' newest `records` or fewer, one partition after another. Raises KafkaUnreachable."""
    async with connect_admin(kafka) as admin:
        partitions = await input_partitions(admin, kafka)
    if partitions:
        async with open_log(kafka) as log:
            async for batch in log.tail(partitions, records):
                yield batch


async def input_partitions(admin: AIOKafkaAdminClient, kafka: KafkaSettings) -> list[TopicPartition]:
    """Those of the input topics that exist."""
    counts = await partition_counts(admin)
    return partitions_of({topic: count for topic, count in counts.items() if re.match(kafka.input_regex, topic)})


def partitions_of(counts: Mapping[str, int]) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for topic, count in sorted(counts.items()) for number in range(count)]


def newest(spans: Mapping[TopicPartition, range], records: int) -> dict[TopicPartition, range]:
    """The same share of each span's end, `records` in all, so that busy and quiet partitions reach equally far back."""
    total = max(sum(map(len, spans.values())), 1)
    return {partition: span[max(len(span) - len(span) * records // total, 0) :] for partition, span in spans.items()}
