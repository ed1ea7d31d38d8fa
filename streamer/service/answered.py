"""How far the output shows an input partition to be answered, for when Kafka has lost the group's offset."""

from contextlib import suppress

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import TopicAuthorizationFailedError

from streamer.service.shared import Shared
from streamer.storage.consumer import Record
from streamer.storage.history import open_log
from streamer.storage.topics import partition_counts

_NEWEST_RECORDS = 10_000


class _Origin(msgspec.Struct):
    partition: int
    offset: int
    topic: str | None = None


async def answered_since(shared: Shared, partition: TopicPartition, moment: float) -> int:
    """The offset after the last record that has been answered since `moment` (epoch seconds), or 0 if none shows."""
    kafka, end = shared.settings.kafka, 0
    # Without transactions, one answer does not vouch for those before it. Re-keyed records answer for another topic.
    if kafka.delivery != "exactly_once" or kafka.source(partition.topic) != partition.topic:
        return end
    counts = await partition_counts(shared.admin)
    for topic, origin_of in ((kafka.output_topic, _of_forecast), (kafka.dead_letter_topic, _of_letter)):
        with suppress(TopicAuthorizationFailedError):
            async with open_log(kafka) as history:
                place = TopicPartition(topic, partition.partition % counts.get(topic, 1))
                async for _, records in history.tail([place], _NEWEST_RECORDS):
                    for record in records:
                        with suppress(ValueError):  # Others may write to the topic too.
                            origin = origin_of(record)
                            is_ours = (origin.topic or partition.topic, origin.partition) == partition
                            if is_ours and record.timestamp >= 1000 * moment:
                                end = max(end, origin.offset + 1)
    return end


def _of_forecast(record: Record) -> _Origin:
    return msgspec.json.decode(record.value or b"", type=_Origin)


def _of_letter(record: Record) -> _Origin:
    return msgspec.convert({name: (text or b"").decode() for name, text in record.headers}, _Origin, strict=False)
