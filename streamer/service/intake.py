"""From a topic's records to readings, and back to where each reading came from."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import structlog
from aiokafka import TopicPartition
from numpy.typing import NDArray

from streamer.errors import StreamerError
from streamer.forecasting.columns import Ints, Readings
from streamer.formats.decoder import Decoder
from streamer.formats.refusals import Refusal, write_letters
from streamer.formats.registry import RegistryUnavailable
from streamer.formats.scalars import to_array
from streamer.service.turns import Turns
from streamer.settings import Settings
from streamer.settings.serving import KafkaSettings
from streamer.storage.consumer import Record
from streamer.storage.outlet import Parcel

FORWARDED_VERSION = 1

Result = TypeVar("Result")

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
    """Records of one topic, from any partitions. For an offset, a reading or a refusal has its place among them."""

    fetched: Sequence[Record]
    offsets: Ints
    """Those of `fetched`."""
    records: Sequence[Any]
    """The same, but on a re-keyed topic the input's records that they wrap."""
    readings: Readings
    refusals: list[Refusal]
    origins: tuple[Ints, Ints] | None = None
    """On a re-keyed topic, each record's partition and offset on the input."""
    live: NDArray[np.bool_] | None = None
    """Which records need an answer. None where all do."""

    def on_topic(self) -> Readings:
        """The readings with their offsets on the topic that they were fetched from."""
        return dataclasses.replace(self.readings, offset=self.offsets[self.readings.offset])

    def live_refusals(self) -> list[Refusal]:
        return [refusal for refusal in self.refusals if self.live is None or self.live[refusal.offset]]

    def of_streams(self, streams: Container[str]) -> "Batch":
        wanted = np.array([name in streams for name in self.readings.streams], np.bool_)
        return self._replace(readings=self.readings[wanted[self.readings.stream]])


def dead_letters(
    refused: Iterable[tuple[Any, Refusal, int]], partition: TopicPartition, kafka: KafkaSettings
) -> Parcel:
    letters = write_letters(refused, kafka.source(partition.topic), kafka.output_bytes)
    return Parcel(kafka.dead_letter_topic, partition.partition, *zip(*letters, strict=True))


async def outlast_registry(attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Try again for as long as the schema registry is down."""
    while True:
        try:
            return await attempt()
        except RegistryUnavailable as error:
            log.error("Waiting for the schema registry", cause=str(error))
            await asyncio.sleep(1)


class Intake:
    def __init__(self, settings: Settings, topic: str) -> None:
        source = settings.kafka.source(topic)
        self._rekeyed = source != topic
        self._decoder = Decoder(settings, source)

    async def read(self, records: Sequence[Record]) -> Batch:
        """Suspends only for a schema, and waits for as long as the registry is down: hold no turn meanwhile."""
        inputs = _unwrap(records) if self._rekeyed else records
        decoded = await outlast_registry(lambda: self._decoder.decode(inputs, np.arange(len(inputs))))
        return self._batch(records, inputs, *decoded)

    async def read_in_turn(self, records: Sequence[Record], turns: Turns) -> Batch:
        async with turns.take():
            batch = self.read_at_once(records)
        return batch or await self.read(records)

    def read_at_once(self, records: Sequence[Record]) -> Batch | None:
        """None where `read` would suspend."""
        inputs = _unwrap(records) if self._rekeyed else records
        decoded = self._decoder.decode_at_once(inputs, np.arange(len(inputs)))
        return decoded and self._batch(records, inputs, *decoded)

    def _batch(
        self, records: Sequence[Record], inputs: Sequence[Any], readings: Readings, refusals: list[Refusal]
    ) -> Batch:
        offsets = to_array([record.offset for record in records])
        if not self._rekeyed:
            return Batch(records, offsets, inputs, readings, refusals)
        shares = {place: set(record.streams) for place, record in enumerate(inputs) if record.streams is not None}
        if shares:
            names = map(readings.streams.__getitem__, readings.stream.tolist())
            places = zip(readings.offset.tolist(), names, strict=True)
            readings = readings[np.array([at not in shares or name in shares[at] for at, name in places], np.bool_)]
        # The forwarder has answered for what it refused in a record that it shared out.
        refusals = [refusal for refusal in refusals if refusal.offset not in shares]
        partitions, origins, history = np.array(list(map(attrgetter("partition", "offset", "history"), inputs))).T
        live = history == 0 if history.any() else None
        return Batch(records, offsets, inputs, readings, refusals, (partitions, origins), live)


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
