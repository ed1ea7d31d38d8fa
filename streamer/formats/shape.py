"""The fast path: a decoder compiled for one shape of plain JSON, which reads a run of such messages in columns.

It takes only messages whose result is beyond doubt the general reader's, and leaves it all others.
"""

import contextlib
import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Annotated, Any

import msgspec

from streamer.formats.batch import Batch
from streamer.formats.documents import DocumentReader
from streamer.formats.layout import Layout
from streamer.formats.record import Record
from streamer.formats.refusals import Refused
from streamer.formats.scalars import MAX_NAME, MAX_TIME, to_number
from streamer.settings.inputs import InputSettings

Outline = tuple[tuple[str, Any], ...]
"""An object's keys, each with its value's type or, for an object, its outline."""

_SCALAR = str | int | float | bool | None
_NAME = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME)]
_MILLISECONDS = Annotated[int, msgspec.Meta(ge=10**11, lt=MAX_TIME)]


def outline(document: dict[str, Any]) -> Outline:
    return tuple((key, outline(value) if type(value) is dict else _kind(value)) for key, value in document.items())


def _kind(value: Any) -> Any:
    if type(value) is int:
        return _MILLISECONDS if 10**11 <= value < MAX_TIME else int
    return type(value)


class Shape:
    """Raises ValueError for an outline that is not one reading with fixed channels."""

    def __init__(self, keys: Outline, layout: Layout, reader: DocumentReader, settings: InputSettings) -> None:
        if layout.pair or not layout.channels or len(layout.time) > 1 or len(layout.stream) > 1:
            raise ValueError
        if settings.stream and settings.stream != layout.stream and layout.stream:
            raise ValueError
        if not (settings.stream or layout.stream) and layout.loose_id:
            raise ValueError
        self._layout, self._identity = layout, reader.identity
        self._reads_milliseconds = settings.time_unit in (None, "ms") and not settings.time_format
        self._leaves: dict[str, tuple[attrgetter[Any], Any]] = {}
        self._decode = msgspec.json.Decoder(self._define(keys, "", "")).decode

    def parse(self, bodies: list[bytes]) -> list[Any]:
        """The bodies before the first that has another shape."""
        parsed: list[Any] = []
        with contextlib.suppress(msgspec.DecodeError, ValueError, TypeError):
            parsed.extend(map(self._decode, bodies))
        return parsed

    def add(self, parsed: list[Any], records: Sequence[Record], batch: Batch) -> bool:
        """Add all the readings or, if one is to be refused, none."""
        try:
            streams, times = self._streams(parsed, records), self._times(parsed, records)
        except Refused:
            return False
        channels = self._layout.channels
        values = [0.0] * (len(parsed) * len(channels))
        for place, path in enumerate(channels):
            get, kind = self._leaves[path]
            column = map(get, parsed)
            values[place :: len(channels)] = column if kind is float else map(to_number, column)
        batch.add_run(records, streams, times, channels, values)
        return True

    def _streams(self, parsed: list[Any], records: Sequence[Record]) -> list[str]:
        if not self._layout.stream:
            return list(map(self._identity.stream, records, itertools.repeat({})))
        get, kind = self._leaves[self._layout.stream[0]]
        return list(map(get, parsed) if kind is _NAME else map(str, map(get, parsed)))

    def _times(self, parsed: list[Any], records: Sequence[Record]) -> list[int]:
        if not self._layout.time:
            return list(map(self._identity.time, records, itertools.repeat(None)))
        get, kind = self._leaves[self._layout.time[0]]
        stamps = map(get, parsed)
        return list(stamps if kind is _MILLISECONDS else map(self._identity.time, records, stamps))

    def _define(self, keys: Outline, prefix: str, attribute_prefix: str) -> type:
        fields, names = [], {}
        for number, (key, kind) in enumerate(keys):
            path, attribute = prefix + key, f"field{number}"
            if isinstance(kind, tuple):
                kind = self._define(kind, f"{path}.", f"{attribute_prefix}{attribute}.")
            elif kind is list or path in self._leaves:
                raise ValueError
            else:
                kind = self._leaf_type(path, kind)
                self._leaves[path] = attrgetter(attribute_prefix + attribute), kind
            fields.append((attribute, kind))
            names[attribute] = key
        return msgspec.defstruct("Message", fields, rename=names, forbid_unknown_fields=True, gc=False)

    def _leaf_type(self, path: str, seen: Any) -> Any:
        is_number = seen in (int, float, _MILLISECONDS)
        if path in self._layout.stream:
            return Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] if is_number else _NAME
        if path in self._layout.time:
            return _MILLISECONDS if seen == _MILLISECONDS and self._reads_milliseconds else _SCALAR
        return float if is_number and path in self._layout.channels else _SCALAR
