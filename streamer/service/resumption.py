"""Where a partition goes on from, when its offset, its checkpoint and its log may disagree."""

from contextlib import aclosing
from typing import NamedTuple

import structlog
from aiokafka import TopicPartition
from redis.asyncio import Redis

from streamer.monitoring import metrics
from streamer.settings.serving import KafkaSettings
from streamer.storage.checkpoints import Checkpoint, Header
from streamer.storage.history import Log, open_log
from streamer.storage.offsets import Mark, Offsets, Position, commit_starts
from streamer.storage.redis import REDIS_ERRORS

log = structlog.get_logger()


class Resumption(NamedTuple):
    offset: int
    mark: Mark | None = None
    """None where the checkpoint is of no use."""


async def start_new_group(
    kafka: KafkaSettings, offsets: Offsets, redis: Redis, partitions: list[TopicPartition]
) -> None:
    """Commit the ends of the partitions that a new group finds. What follows is live, however long priming takes."""
    if not partitions or await offsets.read_settled(partitions):
        return
    async with open_log(kafka) as history:
        spans = await history.spans(partitions)
    try:
        # A checkpoint shows that the group is not new, but has lost its offsets.
        known = [partition for partition in partitions if await Checkpoint(redis, kafka.group, partition).header()]
    except REDIS_ERRORS:
        known = []
    if not known:
        log.info("A new group: priming on what the input holds, and forecasting what follows", group=kafka.group)
        await commit_starts(kafka, {partition: span.stop for partition, span in spans.items()})


async def resume(
    history: Log, partition: TopicPartition, span: range, committed: Position | None, header: Header | None
) -> Resumption:
    offset, mark = await _reconcile(history, partition, span, committed, header)
    return Resumption(within(span, offset, partition), mark)


def within(span: range, offset: int, partition: TopicPartition) -> int:
    """`offset`, or the first that is left if it has aged out."""
    if offset < span.start:
        metrics.RECORDS_AGED_OUT.inc(lost := span.start - offset)
        _warn("Records aged out before they were read: raise the topic's retention", partition, up_to=lost)
    return max(offset, span.start)


async def _reconcile(
    history: Log, partition: TopicPartition, span: range, committed: Position | None, header: Header | None
) -> Resumption:
    same_log = header and await _is_of_this_log(header, history, partition, span)
    offset, mark = committed or (span.start, None)
    if committed and not mark:
        _warn("The committed offset was reset: priming up to it, and going on from there", partition, offset=offset)
        return Resumption(min(offset, span.stop))
    if header and same_log and not committed:
        _warn("The committed offset is gone: going on from the checkpoint, which may repeat forecasts", partition)
        return Resumption(header.offset, Mark(header.lineage, ((header.offset, header.model),)))
    if header and same_log and offset > span.stop:
        _warn("The partition has lost its newest records: going on from its end", partition)
        return Resumption(span.stop)
    if header and mark and header.lineage != mark.lineage:
        header = None
    if offset > span.stop or (header and not same_log):
        _warn("The topic was deleted and created again: starting from its beginning", partition)
        return Resumption(span.start)
    # Without transactions a worker that wakes can move the offset back. What the checkpoint holds was answered.
    return Resumption(max(offset, header.offset), mark) if header else Resumption(offset)


async def _is_of_this_log(header: Header, history: Log, partition: TopicPartition, span: range) -> bool:
    """Metadata has no topic ids, so look at the last record that the checkpoint took in, unless it has been removed."""
    if header.offset > span.stop:
        return False
    if header.last_record and header.last_record[0] >= span.start:
        offset, timestamp = header.last_record
        async with aclosing(history.read(partition, range(offset, offset + 1))) as batches:
            async for records in batches:
                return records[0].timestamp == timestamp
    return True


def _warn(event: str, partition: TopicPartition, **details: int) -> None:
    log.warning(event, topic=partition.topic, partition=partition.partition, **details)
