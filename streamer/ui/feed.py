"""The end of an output topic, and what arrives after it."""

import time
from collections.abc import AsyncGenerator, Mapping

from aiokafka import TopicPartition

from streamer.errors import StreamerError
from streamer.settings.serving import KafkaSettings
from streamer.storage.consumer import Record, open_consumer
from streamer.storage.history import Log, open_log, partitions_of
from streamer.storage.kafka import connect_admin
from streamer.storage.topics import partition_counts

_SEARCH_RECORDS = 500_000
_GATHER_SECONDS = 0.2


async def follow(kafka: KafkaSettings, topic: str, key: str | None, last: int) -> AsyncGenerator[list[Record]]:
    """The `last` records with this key (or any), then new ones a few times a second. A batch may be empty.

    It joins no group and commits nothing.
    """
    async with connect_admin(kafka) as admin:
        counts = await partition_counts(admin)
    if topic not in counts:
        raise StreamerError(f"The topic {topic} does not exist. Start `streamer run`, or use the settings that it has.")
    wanted = None if key is None else key.encode(errors="surrogateescape")
    async with open_log(kafka) as log:
        spans = await log.spans(partitions_of({topic: counts[topic]}))
        recent = await _look_back(log, spans, wanted, last) if last else []
    async with open_consumer(kafka) as consumer:
        consumer.assign(list(spans))
        for partition, span in spans.items():
            consumer.seek(partition, span.stop)
        yield recent
        while True:
            gathered: list[Record] = []
            until = time.monotonic() + _GATHER_SECONDS
            while (left := until - time.monotonic()) > 0:
                for records in (await consumer.getmany(timeout_ms=1 + int(1000 * left))).values():
                    gathered += _having(wanted, records)
            yield gathered


async def _look_back(log: Log, spans: Mapping[TopicPartition, range], key: bytes | None, count: int) -> list[Record]:
    """Kafka has no index by key, so read back in growing steps, and only where the key is once that is known."""
    unread = dict(spans)
    found: dict[TopicPartition, list[Record]] = {partition: [] for partition in spans}
    step, budget = count, _SEARCH_RECORDS
    while unread and (step := min(4 * step, budget // len(unread))):
        for partition, span in unread.items():
            batches = log.read(partition, span[-step:])
            found[partition][:0] = [record async for batch in batches for record in _having(key, batch)]
            budget -= len(span[-step:])
        located = key is not None and any(found.values())
        unread = {
            partition: span[:-step]
            for partition, span in unread.items()
            if len(span) > step and len(found[partition]) < count and (found[partition] or not located)
        }
    records = [record for records in found.values() for record in records]
    if sum(map(bool, found.values())) > 1:
        records.sort(key=lambda record: record.timestamp)
    return records[-count:]


def _having(key: bytes | None, records: list[Record]) -> list[Record]:
    return records if key is None else [record for record in records if record.key == key]
