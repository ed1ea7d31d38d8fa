"""Kafka records to the engine's columns."""

import functools
from collections.abc import Sequence

from streamer.forecasting.columns import Ints, Readings
from streamer.formats.batch import Batch
from streamer.formats.documents import DocumentReader
from streamer.formats.groups import Group
from streamer.formats.record import Record
from streamer.formats.refusals import Refusal, Refused
from streamer.formats.registry import SchemaRegistry
from streamer.formats.scalars import to_array
from streamer.formats.shape import Shape, outline
from streamer.formats.syntax import parse_json
from streamer.settings import Settings

_LARGEST_EXAMPLE_BYTES = 65_536
_BATCHES_BETWEEN_LESSONS = 16


class Decoder:
    """Reads one topic. What a record gives depends on it and the settings alone, never on other records."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self._sentinels, self._most_bytes = settings.input.missing, settings.limits.message_bytes
        self._may_be_plain = settings.input.format in ("auto", "json")
        self._registry = SchemaRegistry(settings.input.schema_registry)
        self._reader = DocumentReader(settings, topic, self._registry)
        self._compile = functools.lru_cache(64)(Shape)
        self._shape: Shape | None = None
        self._next_lesson = 0

    async def decode(self, records: Sequence[Record], offsets: Ints | None = None) -> tuple[Readings, list[Refusal]]:
        """The readings in the records, in order, and what was refused. Every record gives at least one.

        `offsets` stand in for the records' own.

        It suspends only to fetch a schema, and raises only RegistryUnavailable, after which the same records should be
        offered again.
        """
        if offsets is None:
            offsets = to_array([record.offset for record in records])
        while True:
            batch, missed = self._read(records)
            if not (missed and await self._registry.fetch(missed)):
                return batch.finish(offsets, self._sentinels)

    def decode_at_once(self, records: Sequence[Record], offsets: Ints) -> tuple[Readings, list[Refusal]] | None:
        """The same, or None where `decode` would have to ask for a schema."""
        batch, missed = self._read(records)
        return None if missed else batch.finish(offsets, self._sentinels)

    def _read(self, records: Sequence[Record]) -> tuple[Batch, set[int]]:
        batch = self._reader.read(records, *self._parse_usual([record.value or b"" for record in records]))
        return batch, self._registry.take_missed()

    def _parse_usual(self, bodies: list[bytes]) -> tuple[Group | None, Group | None]:
        """The bodies that are left to parse, and the fields of those that have the topic's usual shape."""
        if not bodies:
            return None, None
        everything = Group(range(len(bodies)), bodies)
        self._next_lesson -= 1
        if not self._shape and self._may_be_plain and self._next_lesson < 0:
            self._shape, self._next_lesson = self._learn(bodies[len(bodies) // 2]), _BATCHES_BETWEEN_LESSONS
        if not self._shape or max(map(len, bodies)) > self._most_bytes:
            return everything, None
        fields, missed = self._shape.parse(bodies)
        if not missed:
            return None, Group(everything.owner, [], fields=fields)
        if 2 * len(missed) > len(bodies):
            self._shape = None
        matched = sorted(set(everything.owner).difference(missed))
        return everything.take(missed), Group(matched, [], fields=fields) if matched else None

    def _learn(self, body: bytes) -> Shape | None:
        if not body.startswith(b"{") or len(body) > _LARGEST_EXAMPLE_BYTES:
            return None
        try:
            document = parse_json(body)
            keys = tuple(document)
            self._reader.flatten([document], keys, 0)  # It refuses what is past a limit.
            return None if self._reader.envelope_of(keys) else self._compile(outline(document))
        except (Refused, ValueError, RecursionError):
            return None
