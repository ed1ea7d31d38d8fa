"""Copies a topic into its internal twin, in record-time order, so that each stream lies on one partition."""

import asyncio
import time
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple, NoReturn

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from streamer.forecasting.columns import NOWHERE
from streamer.formats.refusals import Refusal
from streamer.monitoring import metrics
from streamer.service.faults import InDoubt
from streamer.service.intake import FORWARDED_VERSION, Batch, Forwarded, Intake, dead_letters
from streamer.service.resumption import within
from streamer.service.shared import Shared
from streamer.storage.consumer import Record, hold, open_consumer
from streamer.storage.history import open_log, partitions_of
from streamer.storage.offsets import Mark, Position
from streamer.storage.outlet import Outlet, Parcel

_FRAMING_BYTES = 256
_RECORDS_TO_LOOK_AT = 10_000
_OVERSIZED = ("too_large", "It is too large to re-key. Raise kafka.output_bytes, or key the topic by stream.")


class Item(NamedTuple):
    order: tuple[int, int]
    """The record's time and then its first reading's, for records of one millisecond."""
    partition: int
    record: Record
    streams: list[str]
    refusals: list[Refusal]


@dataclass
class Lane:
    """One partition of the input."""

    live_from: int
    forwarded: int
    due: int
    """Records before this offset have waited `kafka.rekey_wait` for stragglers on other partitions."""
    end: int
    items: list[Item] = field(default_factory=list)


class Forwarder:
    def __init__(self, shared: Shared, partitions: list[TopicPartition], outlet: Outlet) -> None:
        self._shared, self._kafka, self._partitions, self._outlet = shared, shared.settings.kafka, partitions, outlet
        self._topic = partitions[0].topic
        self._internal = self._kafka.rekeyed(self._topic)
        self._destinations = shared.topology.count(self._internal)
        self._intake = Intake(shared.settings, self._topic)
        self._lanes: dict[TopicPartition, Lane] = {}

    def lags(self) -> dict[TopicPartition, int]:
        return {partition: max(0, lane.end - lane.forwarded) for partition, lane in self._lanes.items()}

    async def run(self) -> NoReturn:
        async with open_consumer(self._kafka, fetch_max_wait_ms=100) as consumer:
            await self._open_lanes(consumer)
            await self._commit([])
            while True:
                looked = time.monotonic()
                for partition, end in (await consumer.end_offsets(self._partitions)).items():
                    lane = self._lanes[partition]
                    lane.due, lane.end = lane.end, end
                    if end < lane.forwarded:
                        raise InDoubt(f"{self._topic} has been truncated or recreated")
                await self._forward_what_is_due(consumer)
                await asyncio.sleep(looked + self._kafka.rekey_wait - time.monotonic())

    async def _open_lanes(self, consumer: AIOKafkaConsumer) -> None:
        internal = partitions_of({self._internal: self._destinations})
        refused = TopicPartition(self._kafka.dead_letter_topic, 0)
        committed = await self._outlet.settle(self._partitions, [*internal, refused])
        hold(consumer, self._partitions)
        async with open_log(self._kafka) as log:
            spans = await log.spans(self._partitions)
            # History that followed newer readings would pass for a clock that has stepped back.
            unused = not [batch async for batch in log.tail(internal, _RECORDS_TO_LOOK_AT)]
        history = unused * self._shared.settings.state.prime_records // len(self._partitions)
        for partition, span in spans.items():
            offset, mark = committed.get(partition, (span.start, None))
            if offset > span.stop:
                offset = span.start if mark else span.stop  # The topic was recreated, or the offset reset.
            start = offset = within(span, offset, partition)
            if mark:
                start = max(span.start, min(offset, offset - history if mark.forwarded is None else mark.forwarded))
            self._lanes[partition] = Lane(live_from=offset, forwarded=start, due=start, end=span.stop)
            consumer.seek(partition, start)
            consumer.resume(partition)

    async def _forward_what_is_due(self, consumer: AIOKafkaConsumer) -> None:
        while True:
            unread = await self._fill(consumer)
            lanes = self._lanes.values()
            due = [item.order for lane in lanes for item in lane.items if item.record.offset < lane.due]
            if not due:
                return
            # Nothing may pass the end of what is in hand of a partition that has more. One wild stamp does not move it.
            ends = [sorted(item.order for item in lane.items[-3:])[1] for lane in unread]
            await self._forward(min([max(due), *ends]))

    async def _fill(self, consumer: AIOKafkaConsumer) -> list[Lane]:
        """Fetch until every lane has records in hand or is read to its end. Returns those that are not."""
        async with asyncio.timeout(self._kafka.commit_timeout):
            while True:
                unread = {tp: lane for tp, lane in self._lanes.items() if await consumer.position(tp) < lane.end}
                if not (wanting := [partition for partition, lane in unread.items() if len(lane.items) < 3]):
                    break
                for partition, records in (await consumer.getmany(*wanting, timeout_ms=50)).items():
                    batch = await self._intake.read_in_turn(records, self._shared.turns)
                    async with self._shared.turns.take():
                        self._lanes[partition].items += _items(batch, partition.partition)
        for partition, lane in self._lanes.items():
            if not lane.items and partition not in unread:
                lane.forwarded = await consumer.position(partition)
        return list(unread.values())

    async def _forward(self, limit: tuple[int, int]) -> None:
        async with self._shared.turns.take():
            items: list[Item] = []
            for lane in self._lanes.values():
                # By their number, not by the last of them, so that one wild stamp moves the cut by one record.
                if count := sum(item.order <= limit for item in lane.items):
                    items += lane.items[:count]
                    lane.forwarded = items[-1].record.offset + 1
                    del lane.items[:count]
            items.sort(key=attrgetter("order"))
            parcels, reasons = self._pack(items)
        await self._commit(parcels)
        metrics.RECORDS_REKEYED.inc(len(items))
        self._shared.recorder.record_dead_letters(reasons)
        if self._outlet.worn_out:
            raise InDoubt("the producer has used up its sequence numbers")

    async def _commit(self, parcels: list[Parcel]) -> None:
        positions = {
            partition: Position(max(lane.live_from, lane.forwarded), Mark(forwarded=lane.forwarded))
            for partition, lane in self._lanes.items()
        }
        await self._outlet.commit(parcels, positions)
        await self._outlet.confirm()

    def _pack(self, items: list[Item]) -> tuple[list[Parcel], list[str]]:
        """Also gives the reasons of the dead letters among them."""
        messages: dict[int, list[tuple[bytes, bytes]]] = defaultdict(list)
        refused: list[tuple[Record, Refusal, int]] = []
        live_from = [lane.live_from for _, lane in sorted(self._lanes.items())]
        for item in items:
            history, refusals = item.record.offset < live_from[item.partition], item.refusals
            copies = self._copies(item, history)
            if any(len(key) + len(value) + _FRAMING_BYTES > self._kafka.output_bytes for _, key, value in copies):
                copies, refusals = [], [Refusal(item.record.offset, NOWHERE, *_OVERSIZED)]
            for destination, key, value in copies:
                messages[destination].append((key, value))
            if refusals and not history:
                refused += [(item.record, refusal, item.partition) for refusal in refusals]
        parcels = [Parcel(self._internal, number, *zip(*pairs, strict=True)) for number, pairs in messages.items()]
        if refused:
            parcels.append(dead_letters(refused, self._partitions[0], self._kafka))
        return parcels, [refusal.reason for _, refusal, _ in refused]

    def _copies(self, item: Item, history: bool) -> list[tuple[int, bytes, bytes]]:
        """One for each partition that the record's streams belong to: its number, a key and a value."""
        shares: dict[int, list[str]] = defaultdict(list)
        for stream in item.streams:
            shares[zlib.crc32(stream.encode()) % self._destinations].append(stream)
        record, whole = item.record, len(shares) == 1 and not item.refusals
        original = item.partition, record.offset, record.timestamp, record.key, record.value, record.headers
        return [
            (
                destination,
                streams[0].encode(),
                msgspec.msgpack.encode(Forwarded(FORWARDED_VERSION, *original, history, None if whole else streams)),
            )
            for destination, streams in shares.items()
        ]


def _items(batch: Batch, partition: int) -> list[Item]:
    readings = batch.readings
    streams: dict[int, dict[str, None]] = defaultdict(dict)
    times: dict[int, int] = {}
    refusals: dict[int, list[Refusal]] = defaultdict(list)
    columns = readings.offset.tolist(), readings.stream.tolist(), readings.time.tolist()
    for place, code, stamp in zip(*columns, strict=True):
        streams[place][readings.streams[code]] = None
        times.setdefault(place, stamp)
    for refusal in batch.refusals:
        refusals[refusal.offset].append(refusal._replace(offset=batch.records[refusal.offset].offset))
    return [
        Item((record.timestamp, times.get(place, 0)), partition, record, list(streams[place]), refusals[place])
        for place, record in enumerate(batch.records)
    ]
