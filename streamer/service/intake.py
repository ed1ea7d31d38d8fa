"""From a partition's records to readings, and back to where each reading came from."""

import asyncio
import bisect
import dataclasses
import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import structlog
from aiokafka import TopicPartition

from streamer.errors import StreamerError
from streamer.forecasting.columns import Forecasts, Ints, Readings
from streamer.formats.decoder import Decoder
from streamer.formats.refusals import Refusal, write_letters
from streamer.formats.registry import RegistryUnavailable
from streamer.settings import Settings
from streamer.settings.serving import KafkaSettings
from streamer.storage.consumer import Record
from streamer.storage.outlet import Parcel

FORWARDED_VERSION = 1

log = structlog.get_logger()


class Forwarded(msgspec.Struct, array_like=True, gc=False):
    """A record of an input topic, whole, as it lies on the topic that it was re-keyed into. Decoders take it as one."""

    version: int
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    history: bool
    """It only primes: it was answered before, or precedes the group's start."""
    streams: list[str] | None
    """Which of its streams belong here. None where the whole record does."""


class Batch(NamedTuple):
    records: Sequence[Any]
    readings: Readings
    refusals: list[Refusal]
    origins: Ints | None = None
    """(records, 4) On a re-keyed topic: each record's offset and time there, and its input partition and offset."""

    @property
    def last_record(self) -> tuple[int, int]:
        """Its offset and time on the topic that it was read from."""
        if self.origins is None:
            return self.records[-1].offset, self.records[-1].timestamp
        return int(self.origins[-1, 0]), int(self.origins[-1, 1])

    def runs(self) -> Iterator[tuple[bool, "Batch"]]:
        """Its stretches of history and of live records, each after whether it is history."""
        if self.origins is None:
            yield False, self
            return
        start = 0
        for history, run in itertools.groupby(self.records, attrgetter("history")):
            records = list(run)
            first, last, offsets = records[0].offset, records[-1].offset, self.readings.offset
            refusals = [refusal for refusal in self.refusals if first <= refusal.offset <= last]
            origins = self.origins[start : (start := start + len(records))]
            yield history, Batch(records, self.readings[(first <= offsets) & (offsets <= last)], refusals, origins)

    def of_streams(self, streams: Container[str]) -> "Batch":
        wanted = np.array([name in streams for name in self.readings.streams], np.bool_)
        return self._replace(readings=self.readings[wanted[self.readings.stream]])

    def located(self, forecasts: Forecasts, partition: int) -> tuple[Forecasts, int | Ints]:
        """`forecasts` with the input topic's offsets, and the input's partition for them."""
        if self.origins is None:
            return forecasts, partition
        origins = self.origins[np.searchsorted(self.origins[:, 0], forecasts.readings.offset)]
        readings = dataclasses.replace(forecasts.readings, offset=origins[:, 3].copy())
        return dataclasses.replace(forecasts, readings=readings), origins[:, 2].copy()

    def refused(self, refusals: Iterable[Refusal], partition: int) -> Iterator[tuple[Any, Refusal, int]]:
        """In order, each refusal between its record and its partition, as they were on the input topic."""
        for refusal in sorted(refusals):
            at = bisect.bisect_left(self.records, refusal.offset, key=attrgetter("offset"))
            number, offset = (partition, refusal.offset) if self.origins is None else self.origins[at, 2:].tolist()
            yield self.records[at], refusal._replace(offset=offset), number


def dead_letters(
    refused: Iterable[tuple[Any, Refusal, int]], partition: TopicPartition, kafka: KafkaSettings
) -> Parcel:
    letters = write_letters(refused, kafka.source(partition.topic), kafka.output_bytes)
    return Parcel(kafka.dead_letter_topic, partition.partition, *zip(*letters, strict=True))


class Intake:
    def __init__(self, settings: Settings, topic: str) -> None:
        source = settings.kafka.source(topic)
        self._rekeyed = source != topic
        self._decoder = Decoder(settings, source)

    async def read(self, records: Sequence[Record]) -> Batch:
        """Suspends only for a schema, and waits for as long as the registry is down."""
        if not self._rekeyed:
            return Batch(records, *await self._decode(records))
        forwarded = _unwrap(records)
        origins = []
        for record, original in zip(records, forwarded, strict=True):
            origins.append((record.offset, record.timestamp, original.partition, original.offset))
            original.offset = record.offset
        readings, refusals = await self._decode(forwarded)
        shares = {record.offset: set(record.streams) for record in forwarded if record.streams is not None}
        if shares:
            names = map(readings.streams.__getitem__, readings.stream.tolist())
            places = zip(readings.offset.tolist(), names, strict=True)
            readings = readings[np.array([at not in shares or name in shares[at] for at, name in places], np.bool_)]
        # The forwarder has answered for what it refused in a record that it shared out.
        refusals = [refusal for refusal in refusals if refusal.offset not in shares]
        return Batch(forwarded, readings, refusals, np.array(origins))

    async def _decode(self, records: Sequence[Any]) -> tuple[Readings, list[Refusal]]:
        while True:
            try:
                return await self._decoder.decode(records)
            except RegistryUnavailable as error:
                log.error("Waiting for the schema registry", cause=str(error))
                await asyncio.sleep(1)


def _unwrap(records: Sequence[Record]) -> list[Forwarded]:
    decode = msgspec.msgpack.Decoder(Forwarded).decode
    try:
        forwarded = [decode(record.value or b"") for record in records]
        if all(record.version == FORWARDED_VERSION for record in forwarded):
            return forwarded
    except msgspec.DecodeError:
        pass
    raise StreamerError(
        "A re-keyed topic holds a record from a newer streamer, or from another program. "
        "Upgrade, or move the group's offset past it."
    )
