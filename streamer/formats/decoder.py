"""Kafka records to the engine's columns."""

import functools
from collections.abc import Sequence
from typing import Any

from streamer.forecasting.columns import NOWHERE, Readings
from streamer.formats.batch import Batch
from streamer.formats.documents import DocumentReader
from streamer.formats.record import Record
from streamer.formats.refusals import Refusal, Refused
from streamer.formats.registry import SchemaNeeded, SchemaRegistry
from streamer.formats.shape import Outline, Shape, outline
from streamer.formats.syntax import parse_json
from streamer.settings import Settings

_WORTHWHILE_RUN = 8
_LONGEST_RUN = 4096
_LONGEST_DETOUR = 256
_LARGEST_EXAMPLE_BYTES = 65_536


class Decoder:
    """Reads one topic. What a record gives depends on it and the settings alone, never on other records."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings = settings
        self._registry = SchemaRegistry(settings.input.schema_registry)
        self._reader = DocumentReader(settings, topic, self._registry)
        self._compile = functools.lru_cache(64)(self._compile_shape)
        self._shape: Shape | None = None

    async def decode(self, records: Sequence[Record]) -> tuple[Readings, list[Refusal]]:
        """The readings in one partition's records, in order, and what was refused. Every record gives at least one.

        It suspends only to fetch a schema, and raises only RegistryUnavailable, after which the same records should be
        offered again.
        """
        while True:
            batch, refusals, needed = self._read(records)
            if not needed:
                self._registry.forget_unknown()
                return batch.readings(self._settings.input.missing), refusals
            await self._registry.fetch(needed)

    def _read(self, records: Sequence[Record]) -> tuple[Batch, list[Refusal], set[int]]:
        batch, refusals, needed = Batch(), list[Refusal](), set[int]()
        bodies = [record.value or b"" for record in records]
        if max(map(len, bodies), default=0) > (limit := self._settings.limits.message_bytes):
            bodies = [body if len(body) <= limit else b"" for body in bodies]
        start, detour = 0, 1
        while start < len(records):
            parsed = self._parse_run(bodies, start)
            end = start + len(parsed)
            try:
                if parsed and self._shape and self._shape.add(parsed, records[start:end], batch):
                    start = end
            except SchemaNeeded:
                pass  # The general reader meets it too, and notes it.
            # Where shapes alternate, looking for runs costs more than it saves.
            detour = 1 if len(parsed) >= _WORTHWHILE_RUN else min(4 * detour, _LONGEST_DETOUR)
            end += detour
            self._read_each(records[start:end], batch, refusals, needed)
            start = end
        return batch, refusals, needed

    def _parse_run(self, bodies: list[bytes], start: int) -> list[Any]:
        window = bodies[start : start + _LONGEST_RUN]
        parsed = self._shape.parse(window) if self._shape else []
        if not parsed and (shape := self._learn(bodies[start])):
            self._shape = shape
            parsed = shape.parse(window)
        return parsed

    def _read_each(self, records: Sequence[Record], batch: Batch, refusals: list[Refusal], needed: set[int]) -> None:
        for record in records:
            try:
                rows = self._reader.read(record)
            except SchemaNeeded as missing:
                needed.add(missing.args[0])
                continue
            for index, row in enumerate(rows, 0 if len(rows) > 1 else NOWHERE):
                if isinstance(row, tuple):
                    batch.add(record, index, *row)
                else:
                    refusals.append(Refusal(record.offset, index, *row.args))

    def _learn(self, body: bytes) -> Shape | None:
        plain = self._settings.input.format in ("auto", "json")
        if not plain or not body.startswith(b"{") or len(body) > _LARGEST_EXAMPLE_BYTES:
            return None
        try:
            document = parse_json(body)
            if self._reader.envelope_of(document):
                return None
            return self._compile(outline(document), tuple(self._reader.flatten(document)[0]))
        except (Refused, RecursionError):
            return None

    def _compile_shape(self, keys: Outline, paths: tuple[str, ...]) -> Shape | None:
        try:
            return Shape(keys, self._reader.layout(paths, ""), self._reader, self._settings.input)
        except ValueError:
            return None
