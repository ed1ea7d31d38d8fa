"""The general reader: one Kafka record, in any format, to its readings."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from streamer.formats import senml, vocabulary
from streamer.formats.envelopes import ENVELOPES, Envelope, dig, recognise
from streamer.formats.flattening import CONTAINERS, TOO_DEEP, Fields, Flattener
from streamer.formats.identity import Identity
from streamer.formats.layout import Layout, check_name, lay_out
from streamer.formats.record import Record
from streamer.formats.refusals import Refused, quote
from streamer.formats.registry import SchemaRegistry, stamp_by_type
from streamer.formats.scalars import join_names, to_name, to_number
from streamer.formats.syntax import parse_bare_value, parse_influx, parse_json, syntax_of
from streamer.settings import Settings

Row = tuple[str, int, dict[str, float]]
"""A reading's stream, time and values."""
Rows = list[Row | Refused]

_EMPTY = ("empty", "The message holds no value to forecast. Check input.channels and input.format.")
_TELEGRAF = ENVELOPES["telegraf"]


@dataclass(slots=True)
class _Around:
    """What an object inherits from the envelope or the objects that hold it."""

    stream: str
    loose_id: str
    stamp: Any
    fields: Fields
    """Those that `input.stream` names."""
    prefix: str
    """Begins the names of its channels."""
    depth: int
    in_list: bool = False


_TOP = _Around("", "", None, {}, "", 0)


class DocumentReader:
    """What it makes of a record depends on that record and the settings alone."""

    def __init__(self, settings: Settings, topic: str, registry: SchemaRegistry) -> None:
        self._input = settings.input
        self._limits = settings.limits
        self._registry = registry
        self.identity = Identity(settings, topic, registry)
        self.flatten = Flattener(settings).flatten
        self.layout = functools.lru_cache(1024)(functools.partial(lay_out, settings=settings))
        self._is_wanted = functools.lru_cache(4096)(functools.partial(vocabulary.is_wanted, settings=settings.input))
        self._chooses = bool(settings.input.channels or settings.input.exclude)
        self._recognises = self._input.format in ("auto", "confluent")
        envelope = ENVELOPES.get(self._input.format)
        self.envelope_of = recognise if self._recognises else lambda document: envelope

    def read(self, record: Record) -> Rows:
        """At least one reading or refusal. Raises only SchemaNeeded."""
        rows: Rows = []
        try:
            self._read_body(record, rows)
        except Refused as refused:
            return [refused]
        except RecursionError:
            return [Refused(*TOO_DEEP)]
        return rows if len(rows) == 1 else _merge(rows) or [Refused(*_EMPTY)]

    def _read_body(self, record: Record, rows: Rows) -> None:
        body, kind = record.value, self._input.format
        if not body or body.isspace():
            raise Refused("empty", "The message is empty. Send tombstones to another topic.")
        if len(body) > self._limits.message_bytes:
            raise Refused("too_large", f"The message has {len(body)} bytes. Send less, or raise limits.message_bytes.")
        syntax = syntax_of(body) if kind == "auto" else kind
        if syntax == "number":
            self._read_value(parse_bare_value(body), "value", record, _TOP, rows)
        elif syntax == "influx":
            for line in parse_influx(body):
                if isinstance(line, Refused):
                    rows.append(line)
                else:
                    self._read_envelope(line, _TELEGRAF, record, _TOP, rows)
        elif syntax == "confluent" or body[0] == 0:
            document = self._registry.read(body)
            stamp = None if self._input.time else stamp_by_type(document)
            self._read_document(document, record, _Around("", "", stamp, {}, "", 0), rows)
        else:
            self._read_document(parse_json(body), record, _TOP, rows)

    def _read_document(self, document: Any, record: Record, around: _Around, rows: Rows) -> None:
        if around.depth >= self._limits.nesting:
            raise Refused(*TOO_DEEP)
        if type(document) is list:
            self._read_list(document, record, around, rows)
        elif type(document) is not dict:
            self._read_value(document, "value", record, around, rows)
        elif (envelope := self.envelope_of(document)) is None:
            self._read_object(document, record, around, rows)
        elif envelope is _TELEGRAF and type(document.get("metrics")) is list:
            self._read_list(document["metrics"], record, around, rows)
        else:
            self._read_envelope(document, envelope, record, around, rows)

    def _read_list(self, items: list[Any], record: Record, outer: _Around, rows: Rows) -> None:
        if self._input.format == "senml" or (self._recognises and senml.is_pack(items)):
            return self._read_senml(items, record, outer, rows)
        around = _Around(outer.stream, outer.loose_id, outer.stamp, outer.fields, outer.prefix, outer.depth + 1, True)
        if not CONTAINERS.issuperset(map(type, items)):
            # One refusal, not one an item: each dead letter carries the whole message.
            rows.append(Refused("unreadable", "The list holds bare values. Send an object for each reading."))
        for item in items:
            if type(item) in CONTAINERS:
                self._read_document(item, record, around, rows)
        return None

    def _read_envelope(self, document: Fields, envelope: Envelope, record: Record, outer: _Around, rows: Rows) -> None:
        stream = envelope.stream_of(document) or outer.stream
        stamp = dig(document, self._input.time) if self._input.time else envelope.stamp_of(document)
        fields = outer.fields
        if self._input.stream:
            fields = fields | {path: value for path in self._input.stream if (value := dig(document, path)) is not None}
        stamp = outer.stamp if stamp is None else stamp
        around = _Around(stream, outer.loose_id, stamp, fields, outer.prefix, outer.depth + 1)
        try:
            if envelope.stream and not (stream or self._input.stream):
                raise Refused(
                    "stream", f"The message has no {envelope.stream}. Check input.format, or set input.stream."
                )
            body = envelope.body_of(document)
            if type(body) not in CONTAINERS:
                self._read_value(body, envelope.channel_of(document), record, around, rows)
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
        if not only_values and (layout.stream or layout.loose_id) and not self._input.stream:
            try:
                stream, loose_id = _ids(fields, layout, around)
            except Refused as refused:
                return rows.append(refused)
        if not only_values and layout.time and (own := _stamp(fields, layout.time)) is not None:
            stamp = own
        known = around.fields | fields if around.fields else fields
        values = self._values(fields, layout, around.prefix)
        if not (lists and all(map(math.isnan, values.values()))):
            try:
                name = self.identity.stream(record, known, stream, loose_id)
                rows.append((name, self.identity.time(record, stamp), values) if values else Refused(*_EMPTY))
            except Refused as refused:
                rows.append(refused)
        for path, items in lists:
            # Lists named `temperature` and `humidity` may both hold a `value`.
            prefix = around.prefix + ("" if path.rpartition(".")[2].lower() in vocabulary.LISTS else f"{path}.")
            inherited = {source: known[source] for source in self._input.stream if source in known}
            inside = _Around(stream, loose_id, stamp, inherited, check_name(prefix), around.depth + 1)
            self._read_list(items, record, inside, rows)
        return None

    def _values(self, fields: Fields, layout: Layout, prefix: str) -> dict[str, float]:
        values = {}
        for path in layout.channels:
            value = fields[path]
            values[prefix + path] = value if type(value) is float else to_number(value)
        if not layout.pair:
            return values
        label, value = fields[layout.pair[0]], to_number(fields[layout.pair[1]])
        if type(label) is float:  # Two measurements that happen to be called `type` and `value`.
            return self._wanted({prefix + layout.pair[0]: label, prefix + layout.pair[1]: value, **values})
        name = prefix + (check_name(to_name(label)) or layout.pair[1])
        # Fields beside a pair, such as its quality, come once for each name.
        beside = {f"{name}.{path[len(prefix) :]}": number for path, number in values.items() if not math.isnan(number)}
        return self._wanted({name: value, **beside})

    def _wanted(self, values: dict[str, float]) -> dict[str, float]:
        return {name: value for name, value in values.items() if self._is_wanted(name)} if self._chooses else values

    def _read_value(self, value: Any, name: str, record: Record, around: _Around, rows: Rows) -> None:
        values = self._wanted({check_name(name): to_number(value)})
        if not values:
            raise Refused(*_EMPTY)
        stream = self.identity.stream(record, around.fields, around.stream, around.loose_id)
        rows.append((stream, self.identity.time(record, around.stamp), values))

    def _read_senml(self, pack: list[Any], record: Record, around: _Around, rows: Rows) -> None:
        for base, seconds, values in senml.resolve(pack):
            try:
                if values := self._wanted(values):
                    stream = self.identity.stream(record, around.fields | {"bn": base}, base or around.stream)
                    if abs(seconds) < senml.RELATIVE_SECONDS:
                        time = self.identity.record_time(record) + round(1000 * seconds)
                    else:
                        time = self.identity.time(record, seconds)
                    rows.append((stream, time, values))
            except Refused as refused:
                rows.append(refused)


def _ids(fields: Fields, layout: Layout, around: _Around) -> tuple[str, str]:
    """The sure and the loose name of an object's stream, within the stream of what holds it."""
    parts = [to_name(fields[path]) for path in layout.stream]
    if parts and not parts[0]:
        raise Refused("stream", f"The field {quote(layout.stream[0])} names nothing. Fill it in, or set input.stream.")
    if layout.loose_id and not parts:
        loose_id = to_name(fields[layout.loose_id])
        if not (loose_id and around.in_list):
            return around.stream, loose_id or around.loose_id
        parts = [loose_id]  # The record's key cannot tell the items of a list apart.
    name = parts[0] if len(parts) == 1 else join_names([part for part in parts if part])
    return (name if around.stream in ("", name) else join_names([around.stream, *parts])), ""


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
    # Every dead letter carries the whole message, so one that is wrong throughout gets just one.
    return merged if latest else merged[:1]
