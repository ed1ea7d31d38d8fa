"""The general reader: one Kafka record, in any format, to its readings."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

from streamer.formats import senml, vocabulary
from streamer.formats.envelopes import ENVELOPES, Envelope, dig, dig_first, recognise
from streamer.formats.identity import Identity
from streamer.formats.layout import Layout, check_name, lay_out
from streamer.formats.record import Record
from streamer.formats.refusals import Refused, quote
from streamer.formats.registry import SchemaRegistry, stamp_by_type
from streamer.formats.scalars import is_numeral, join_names, to_name, to_number
from streamer.formats.syntax import parse_influx, parse_json
from streamer.settings import Settings

Row = tuple[str, int, dict[str, float]]
"""A reading's stream, time and values."""
Rows = list[Row | Refused]
Fields = dict[str, Any]

_EMPTY = ("empty", "The message holds no value to forecast. Check input.channels and input.format.")
_TOO_DEEP = ("too_deep", "The message is nested too deeply. Flatten it, or raise limits.nesting.")
_CONTAINERS = frozenset({dict, list})
_LIST_NAMES = frozenset(
    {"readings", "measurements", "measures", "values", "data", "samples", "sensors", "devices", "records", "items"}
    | {"metrics", "events", "results", "payload", "telemetry", "points", "observations", "messages", "batch", "rows"}
)
_BARE_WORDS = frozenset({b"true", b"false", b"on", b"off", b"nan", b"null", b"none", b"unavailable", b"unknown"})


@dataclass(slots=True)
class _Around:
    """What an object inherits from the envelope or the objects that hold it."""

    stream: str = ""
    loose_id: str = ""
    stamp: Any = None
    fields: Fields = field(default_factory=dict)
    """Those that `input.stream` names."""
    prefix: str = ""
    depth: int = 0


_TOP = _Around()


class DocumentReader:
    """What it makes of a record depends on that record and the settings alone."""

    def __init__(self, settings: Settings, topic: str, registry: SchemaRegistry) -> None:
        self._input = settings.input
        self._limits = settings.limits
        self._registry = registry
        self.identity = Identity(settings, topic, registry)
        self.layout = functools.lru_cache(1024)(functools.partial(lay_out, settings=settings))
        self._is_wanted = functools.lru_cache(4096)(functools.partial(vocabulary.is_wanted, settings=settings.input))
        self._envelope = ENVELOPES.get(self._input.format)
        self._recognises = self._input.format in ("auto", "confluent")

    def read(self, record: Record) -> Rows:
        """At least one reading or refusal. Raises only SchemaNeeded."""
        rows: Rows = []
        try:
            self._read_body(record, rows)
        except Refused as refused:
            return [refused]
        except RecursionError:
            return [Refused(*_TOO_DEEP)]
        return rows if len(rows) == 1 else _merge(rows) or [Refused(*_EMPTY)]

    def envelope_of(self, document: Fields) -> Envelope | None:
        return recognise(document) if self._recognises else self._envelope

    def flatten(self, document: Fields, depth: int = 0) -> tuple[Fields, list[tuple[str, list[Any]]]]:
        """An object's scalars by dotted path, and its lists of objects."""
        if depth < self._limits.nesting and _CONTAINERS.isdisjoint(map(type, document.values())):
            return document, []
        fields: Fields = {}
        lists: list[tuple[str, list[Any]]] = []
        self._flatten(document.items(), "", depth, fields, lists)
        return fields, lists

    def _flatten(self, entries: Any, prefix: str, depth: int, fields: Fields, lists: list[Any]) -> None:
        if depth >= self._limits.nesting:
            raise Refused(*_TOO_DEEP)
        for key, value in entries:
            path = f"{prefix}{key}"
            if type(value) not in _CONTAINERS:
                fields[path] = value
            elif (
                self._input.exclude
                and vocabulary.matches(check_name(path), self._input.exclude)
                and type(value) is list
            ):
                continue
            elif type(value) is dict:
                self._flatten(value.items(), f"{check_name(path)}.", depth + 1, fields, lists)
            elif value and type(value[0]) is dict:
                lists.append((check_name(path), value))
            else:
                self._flatten(enumerate(value), f"{check_name(path)}.", depth + 1, fields, lists)

    def _read_body(self, record: Record, rows: Rows) -> None:
        body, kind = record.value, self._input.format
        if not body or body.isspace():
            raise Refused("empty", "The message is empty. Send tombstones to another topic.")
        if len(body) > self._limits.message_bytes:
            raise Refused("too_large", f"The message has {len(body)} bytes. Send less, or raise limits.message_bytes.")
        if kind == "auto":
            kind = "json" if body[0] in b"{[" else _sniff(body)
        if kind == "number":
            self._read_value(_bare_value(body), "value", record, _TOP, rows)
        elif kind == "influx":
            for line in parse_influx(body):
                if isinstance(line, Refused):
                    rows.append(line)
                else:
                    self._read_envelope(line, ENVELOPES["telegraf"], record, _TOP, rows)
        elif kind == "confluent" or body[0] == 0:
            document = self._registry.read(body)
            around = _TOP if self._input.time else _Around(stamp=stamp_by_type(document))
            self._read_document(document, record, around, rows)
        else:
            self._read_document(parse_json(body), record, _TOP, rows)

    def _read_document(self, document: Any, record: Record, around: _Around, rows: Rows) -> None:
        if around.depth >= self._limits.nesting:
            raise Refused(*_TOO_DEEP)
        if type(document) is dict:
            envelope = self.envelope_of(document)
            if envelope is ENVELOPES["telegraf"] and type(document.get("metrics")) is list:
                self._read_document(document["metrics"], record, around, rows)
            elif envelope:
                self._read_envelope(document, envelope, record, around, rows)
            elif self._input.format == "senml":
                self._read_senml([document], record, rows)
            else:
                self._read_object(document, record, around, rows)
        elif type(document) is not list:
            self._read_value(document, "value", record, around, rows)
        elif self._input.format == "senml" or (self._recognises and senml.is_pack(document)):
            self._read_senml(document, record, rows)
        else:
            around = replace(around, depth=around.depth + 1)
            for item in document:
                if type(item) in _CONTAINERS:
                    self._read_document(item, record, around, rows)
                else:
                    rows.append(Refused("unreadable", f"The list holds {quote(item)}. Send an object for a reading."))

    def _read_envelope(self, document: Fields, envelope: Envelope, record: Record, outer: _Around, rows: Rows) -> None:
        stream = envelope.stream_of(document)
        stamp = dig(document, self._input.time) if self._input.time else dig_first(document, envelope.time)
        fields = outer.fields
        if self._input.stream:
            fields = fields | {path: value for path in self._input.stream if (value := dig(document, path)) is not None}
        stamp = outer.stamp if stamp is None else stamp
        around = _Around(stream or outer.stream, outer.loose_id, stamp, fields, outer.prefix, outer.depth + 1)
        body = dig(document, envelope.body)
        try:
            if envelope.forwards and isinstance(body, str) and body.lstrip().startswith(("{", "[")):
                body = parse_json(body.encode())
            if body is None and envelope.body not in document:
                raise Refused(
                    "empty", f"The message has no {envelope.body}. Check the device's decoder and input.format."
                )
            if type(body) not in _CONTAINERS:
                name = to_name(document.get(envelope.channel)) if envelope.channel else ""
                self._read_value(body, name or envelope.bare_name, record, around, rows)
            elif envelope.forwards or type(body) is list:
                self._read_document(body, record, around, rows)
            else:
                self._read_object(body, record, around, rows, only_values=True)
        except Refused as refused:
            rows.append(refused)

    def _read_object(
        self, document: Fields, record: Record, around: _Around, rows: Rows, only_values: bool = False
    ) -> None:
        fields, lists = self.flatten(document, around.depth)
        layout = self.layout(tuple(fields), around.prefix)
        stream, loose_id, stamp = around.stream, around.loose_id, around.stamp
        known = around.fields | fields if around.fields else fields
        try:
            if not only_values:
                if layout.stream or layout.loose_id:
                    stream, loose_id = self._ids(fields, layout, around)
                if layout.time and (own := _stamp(fields, layout.time)) is not None:
                    stamp = own
            values = self._values(fields, layout, around.prefix)
            if lists and all(map(math.isnan, values.values())):
                pass
            elif values:
                name = self.identity.stream(record, known.get, stream, loose_id)
                rows.append((name, self.identity.time(record, stamp), values))
            else:
                rows.append(Refused(*_EMPTY))
        except Refused as refused:
            rows.append(refused)
            if not layout.channels:
                return
        for path, items in lists:
            # Lists named `temperature` and `humidity` may both hold a `value`.
            prefix = "" if path.rpartition(".")[2].lower() in _LIST_NAMES else f"{path}."
            inherited = {source: known[source] for source in self._input.stream if source in known}
            inside = _Around(stream, loose_id, stamp, inherited, check_name(around.prefix + prefix), around.depth + 1)
            self._read_document(items, record, inside, rows)

    def _ids(self, fields: Fields, layout: Layout, around: _Around) -> tuple[str, str]:
        """The sure and the loose name of an object's stream, within the stream of what holds it."""
        if self._input.stream:
            return "", ""
        parts = [to_name(fields[path]) for path in layout.stream]
        if not all(parts):
            raise Refused("stream", f"The field {quote(layout.stream[parts.index('')])} is empty. See input.stream.")
        if not parts and layout.loose_id:
            loose_id = to_name(fields[layout.loose_id])
            if not (around.depth > 1 and loose_id and "value" in fields):
                return around.stream, loose_id or around.loose_id
            parts = [loose_id]  # One of several sensors in a list.
        name = join_names(parts)
        return (name if around.stream in ("", name) else join_names([around.stream, *parts])), ""

    def _values(self, fields: Fields, layout: Layout, prefix: str) -> dict[str, float]:
        if not layout.pair:
            return {
                prefix + path: value if type(value := fields[path]) is float else to_number(value)
                for path in layout.channels
            }
        name_path, value_path = layout.pair
        name = prefix + (check_name(to_name(fields[name_path])) or value_path)
        values = {name: to_number(fields[value_path])}
        for path in layout.channels:
            if not math.isnan(number := to_number(fields[path])):
                values[f"{name}.{path}"] = number
        return self._wanted(values)

    def _wanted(self, values: dict[str, float]) -> dict[str, float]:
        if not (self._input.channels or self._input.exclude):
            return values
        return {name: value for name, value in values.items() if self._is_wanted(name)}

    def _read_value(self, value: Any, name: str, record: Record, around: _Around, rows: Rows) -> None:
        values = self._wanted({check_name(name): to_number(value)})
        if not values:
            raise Refused(*_EMPTY)
        stream = self.identity.stream(record, around.fields.get, around.stream, around.loose_id)
        rows.append((stream, self.identity.time(record, around.stamp), values))

    def _read_senml(self, pack: list[Any], record: Record, rows: Rows) -> None:
        for base, seconds, values in senml.resolve(pack):
            try:
                if not (values := self._wanted(values)):
                    continue
                stream = self.identity.stream(record, {"bn": base}.get, base)
                if abs(seconds) < senml.RELATIVE_SECONDS or self._input.time == "record.time":
                    time = self.identity.record_time(record) + senml.offset_milliseconds(seconds)
                else:
                    time = self.identity.clock.read(seconds)
                rows.append((stream, time, values))
            except Refused as refused:
                rows.append(refused)


def _sniff(body: bytes) -> str:
    if body[0] == 0:
        return "confluent"
    text = body.removeprefix(b"\xef\xbb\xbf").strip()
    return "json" if text.startswith((b"{", b"[")) else "influx" if b"=" in text else "number"


def _bare_value(body: bytes) -> str:
    word = body.strip(b' \t\r\n"\0').lower()
    text = word.decode("latin-1")
    if not is_numeral(text) and word not in _BARE_WORDS:
        detail = f"{quote(body)} is not JSON, a number or Influx line protocol. Mend the sender, or set input.format."
        raise Refused("unreadable", detail)
    return text


def _stamp(fields: Fields, paths: tuple[str, ...]) -> Any:
    stamp = fields[paths[-1]]
    is_time_of_day = len(paths) == 2 and isinstance(stamp, str) and ":" in stamp[:3]
    return f"{fields[paths[0]]} {stamp}" if is_time_of_day else stamp


def _merge(rows: Rows) -> Rows:
    """Join a message's values of one stream and time into one reading, unless a channel repeats."""
    merged: Rows = []
    latest: dict[tuple[str, int], dict[str, float]] = {}
    for row in rows:
        if isinstance(row, tuple):
            values = latest.get(row[:2])
            if values is not None and values.keys().isdisjoint(row[2]):
                values.update(row[2])
                continue
            latest[row[:2]] = row[2]
        merged.append(row)
    return merged
