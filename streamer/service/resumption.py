"""Where a partition goes on from, when its offset, its checkpoint and its log may disagree."""

from contextlib import aclosing
from typing import NamedTuple

import structlog
from aiokafka import TopicPartition
from redis.asyncio import Redis

from streamer.monitoring import metrics
from streamer.service.answered import answered_since
from streamer.service.shared import Shared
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
    shared: Shared,
    history: Log,
    partition: TopicPartition,
    span: range,
    committed: Position | None,
    header: Header | None,
) -> Resumption:
    same_log = bool(header and await _is_of_this_log(header, history, partition, span))
    if header and same_log and _has_fallen_behind(committed, header):
        offset = max(header.offset, header.last_record[0] + 1) if header.last_record else header.offset
        # With neither, the topic may have been created again, and the output would answer for the old one.
        if committed or header.last_record:
            offset = max(offset, min(await answered_since(shared, partition, header.written), span.stop))
        mark: Mark | None = Mark(header.lineage, ((header.offset, header.model),))
        _warn("The committed offset is gone or has fallen back: going on from the checkpoint and the output", partition)
    else:
        offset, mark = _reconcile(partition, span, committed, header, same_log)
    return Resumption(within(span, offset, partition), mark)


def within(span: range, offset: int, partition: TopicPartition) -> int:
    """`offset`, or the first that is left if it has aged out."""
    if offset < span.start:
        metrics.RECORDS_AGED_OUT.inc(lost := span.start - offset)
        _warn("Records aged out before they were read: raise the topic's retention", partition, up_to=lost)
    return max(offset, span.start)


def _has_fallen_behind(committed: Position | None, header: Header) -> bool:
    """Kafka is told of an offset or a lineage before Redis is, so a checkpoint is ahead only if Kafka has lost it.

    Without transactions, a worker that wakes can move the offset back too.
    """
    if not committed or not committed.mark:
        return not committed
    if header.lineage == committed.mark.lineage:
        return committed.offset < header.offset
    return committed.begun and committed.mark.lineage < header.lineage


def _reconcile(
    partition: TopicPartition, span: range, committed: Position | None, header: Header | None, same_log: bool
) -> Resumption:
    offset, mark = committed or (span.start, None)
    if committed and not mark:
        _warn("The committed offset was reset: priming up to it, and going on from there", partition, offset=offset)
        return Resumption(min(offset, span.stop))
    if header and same_log and offset > span.stop:
        _warn("The partition has lost its newest records: going on from its end", partition)
        return Resumption(span.stop)
    if header and mark and header.lineage != mark.lineage:
        header = None
    if offset > span.stop or (header and not same_log):
        _warn("The topic was deleted and created again: starting from its beginning", partition)
        return Resumption(span.start)
    return Resumption(offset, mark if header else None)


async def _is_of_this_log(header: Header, history: Log, partition: TopicPartition, span: range) -> bool:
    """Metadata has no topic ids, so look at the last record that the checkpoint took in, unless it has been removed."""
    if header.offset > span.stop or (header.last_record and header.last_record[0] >= span.stop):
        return False
    if header.last_record and header.last_record[0] >= span.start:
        offset, timestamp = header.last_record
        async with aclosing(history.read(partition, range(offset, offset + 1))) as batches:
            async for records in batches:
                return records[0].timestamp == timestamp
    return True


def _warn(event: str, partition: TopicPartition, **details: int) -> None:
    log.warning(event, topic=partition.topic, partition=partition.partition, **details)
