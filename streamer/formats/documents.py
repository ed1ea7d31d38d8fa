"""The reader of every payload format: Kafka records to readings, in the steps that `groups` describes."""

import functools
import itertools
from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np

from streamer.formats import senml, vocabulary
from streamer.formats.batch import Batch
from streamer.formats.envelopes import ENVELOPES, Envelope, recognise
from streamer.formats.flattening import Fields, Flattener, pick
from streamer.formats.groups import Column, Differ, Group, each, parts, present, same
from streamer.formats.identity import Identity
from streamer.formats.influx import parse_line, split_lines
from streamer.formats.layout import Layout, check_names, lay_out
from streamer.formats.record import Record
from streamer.formats.refusals import EMPTY, TOO_DEEP, Refused
from streamer.formats.registry import SchemaRegistry
from streamer.formats.scalars import are_instants, is_numeral, to_names, to_numbers
from streamer.formats.syntax import parse_bare_value, parse_json, parse_json_column, syntax_of
from streamer.settings import Settings

Step = Callable[[Group], None]

_MOST_SPLITS = 8
_TELEGRAF = ENVELOPES["telegraf"]


class DocumentReader:
    def __init__(self, settings: Settings, topic: str, registry: SchemaRegistry) -> None:
        self._format, self._stream_fields, self._time_field = (
            settings.input.format,
            settings.input.stream,
            settings.input.time,
        )
        self._chooses_channels = bool(settings.input.channels or settings.input.exclude)
        self._most_bytes, self._nesting = settings.limits.message_bytes, settings.limits.nesting
        self._registry = registry
        self._identity = Identity(settings, topic, registry)
        self._is_wanted = functools.lru_cache(4096)(functools.partial(vocabulary.is_wanted, settings=settings.input))
        self._layout = functools.lru_cache(1024)(functools.partial(lay_out, settings=settings.input))
        self._recognises = self._format in ("auto", "confluent")
        self.flatten = Flattener(settings).flatten
        self._pending: list[tuple[Step, Group, int]] = []
        self._batch = Batch(())

    def read(self, records: Sequence[Record], bodies: Group | None, flattened: Group | None) -> Batch:
        """Read the `bodies`, and the plain objects whose `fields` have been `flattened` already."""
        batch = self._batch = Batch(records)
        self._pending = [
            (step, group, 0) for step, group in ((self._bodies, bodies), (self._fields, flattened)) if group
        ]
        while self._pending:
            step, group, splits = self._pending.pop()
            try:
                step(group)
            except Refused as refused:
                batch.refuse(group, *refused.args)
            except Differ as differ:
                # Each split repeats the step, so a group that keeps falling apart is taken item by item.
                labels = differ.args[0] if splits < _MOST_SPLITS else range(len(group.owner))
                self._pending += [(step, group.take(places), splits + 1) for places in parts(labels)]
        self._batch = Batch(())  # or it would hold its records until the next call
        return batch

    def envelope_of(self, keys: tuple[str, ...], in_envelope: bool = False) -> Envelope | None:
        """`input.format` names the outermost envelope."""
        return recognise(keys) if self._recognises or in_envelope else ENVELOPES.get(self._format)

    def _then(self, step: Step, group: Group) -> None:
        if group.owner:
            self._pending.append((step, group, 0))

    def _bodies(self, group: Group) -> None:
        bodies = group.items
        if not same(map(bool, bodies)):
            raise Refused("empty", "The message is empty. Send tombstones to another topic.")
        if max(map(len, bodies)) > self._most_bytes and same(len(body) > self._most_bytes for body in bodies):
            raise Refused("too_large", f"The message is over {self._most_bytes} bytes. Raise limits.message_bytes.")
        syntax = same(map(syntax_of, bodies))
        if self._format != "auto" and syntax != "confluent":
            syntax = self._format
        if syntax == "number":
            self._values(group.holding(each(parse_bare_value, bodies)), "value")
        elif syntax == "influx":
            self._then(self._lines, group.holding(each(split_lines, bodies)).explode())
        elif syntax == "confluent":
            self._then(self._documents, group.holding(each(self._registry.read, bodies)))
        else:
            self._then(self._documents, group.holding(parse_json_column(bodies) or each(parse_json, bodies)))

    def _lines(self, group: Group) -> None:
        self._then(functools.partial(self._envelopes, envelope=_TELEGRAF), group.holding(each(parse_line, group.items)))

    def _documents(self, group: Group) -> None:
        if group.depth >= self._nesting:
            raise Refused(*TOO_DEEP)
        kind = same(map(type, group.items))
        if kind is list:
            self._lists(group)
        elif kind is dict:
            keys = same(map(tuple, group.items))
            envelope = self.envelope_of(keys, group.in_envelope)
            if envelope is None:
                self._objects(group, keys)
            elif envelope is _TELEGRAF and "metrics" in keys:
                self._then(self._documents, group.holding(pick(group.items, "metrics")))
            else:
                self._envelopes(group, envelope)
        elif group.siblings:
            raise Refused("unreadable", "The list holds a bare value. Send an object for each reading.")
        else:
            self._values(group, "value")

    def _lists(self, group: Group, first_rank: int = 0) -> None:
        if self._format == "senml" or (self._recognises and same(map(senml.is_pack, group.items))):
            self._then(self._senml, group.holding(each(senml.resolve, group.items)).explode(first_rank))
        else:
            inner = group.explode(first_rank)
            inner.depth = group.depth + 1
            self._then(self._documents, inner)

    def _envelopes(self, group: Group, envelope: Envelope) -> None:
        documents = group.items
        inner = group.holding(envelope.bodies(documents))
        inner.depth, inner.in_envelope = group.depth + 1, True
        if self._stream_fields:
            given = {path: column for path in self._stream_fields if (column := present(pick(documents, path)))}
            inner.fields = group.fields | given
        elif envelope.stream:
            inner.stream = envelope.streams(documents)
        for path in [self._time_field] if self._time_field else envelope.time:
            if stamps := present(pick(documents, path)):
                inner.stamp, inner.stamp_field = stamps, path
                break
        kind = same(map(type, inner.items))
        if kind is dict and not envelope.forwards:
            self._objects(inner, same(map(tuple, inner.items)), only_values=True)
        elif kind in (dict, list):
            self._then(self._documents, inner)
        else:
            self._values(inner, envelope.channels(documents))

    def _objects(self, group: Group, keys: tuple[str, ...], only_values: bool = False) -> None:
        scalars, lists = self.flatten(group.items, keys, group.depth)
        layout = self._layout_of(scalars, group.prefix)
        if group.siblings and group.fields and layout.time and not layout.pair:
            # In {"metric": "rh", "points": [{"ts": 1, "value": 40}]} the pair's name is outside the list.
            labelled = self._layout_of(group.fields | scalars, group.prefix)
            layout = labelled if labelled.pair else layout
        own = self._with_own(group, scalars, layout, only_values)
        if own.stream is group.stream and not (layout.stream or layout.time or layout.pair) and _are_parts(group):
            own.prefix = _prefix_of_part(group, scalars, layout)
            layout = self._layout_of(scalars, own.prefix)
        self._then(functools.partial(self._readings, layout=layout, holds_lists=bool(lists)), own)
        inherited = {path: own.fields[path] for path in (*self._stream_fields, *layout.labels) if path in own.fields}
        for place, (path, column) in enumerate(lists.items()):
            inner = own.holding(column)
            inner.fields, inner.depth, inner.list_path = inherited, group.depth + 1, path
            # Lists named `temperature` and `humidity` may both hold a `value`.
            inner.prefix += "" if _holds_readings(path) or _holds_sources(path) else f"{path}."
            self._then(functools.partial(self._lists, first_rank=place), inner)

    def _fields(self, group: Group) -> None:
        layout = self._layout_of(group.fields, "")
        self._readings(self._with_own(group, group.fields, layout, only_values=False), layout, holds_lists=False)

    def _layout_of(self, scalars: Fields, prefix: str) -> Layout:
        layout = self._layout(tuple(scalars), prefix)
        instants = tuple(path for path in layout.maybe_times if same(are_instants(scalars[path])))
        return self._layout(tuple(scalars), prefix, instants) if instants else layout

    def _with_own(self, group: Group, scalars: Fields, layout: Layout, only_values: bool) -> Group:
        """The group with its objects' own fields, ids and times laid over those that it inherits."""
        own = group.holding(group.items)
        own.fields = group.fields | scalars
        if not only_values:
            if not self._stream_fields:
                own.stream, own.loose_id = self._identity.ids(group, scalars, layout)
            if stamps := _stamps(scalars, layout, self._time_field is None and not group.stamp):
                own.stamp, own.stamp_field = stamps, " ".join(layout.time)
        return own

    def _readings(self, group: Group, layout: Layout, holds_lists: bool) -> None:
        table = np.empty((len(group.owner), len(layout.channels)))
        for place, path in enumerate(layout.channels):
            table[:, place] = to_numbers(group.fields[path])
        if layout.pair:
            self._pairs(group, layout, table)
        # An object that only holds a list, or an item in a list of labels, is no reading.
        elif not ((holds_lists or group.prefix) and same(np.ravel(~np.isfinite(table).any(axis=1)))):
            streams, times = self._identity.streams(group, self._batch.records), self._times(group)
            if not layout.channels:
                raise Refused(*EMPTY)
            self._batch.add(group, streams, times, layout.names, table)

    def _pairs(self, group: Group, layout: Layout, beside: np.ndarray) -> None:
        assert layout.pair
        label, value = layout.pair
        labels, values = group.fields[label], to_numbers(group.fields[value])
        streams, times = self._identity.streams(group, self._batch.records), self._times(group)
        if float in set(map(type, labels)) and same(type(item) is float for item in labels):
            # Measurements that happen to be called `type` and `value`.
            columns = {label: to_numbers(labels), value: values, **dict(zip(layout.channels, beside.T, strict=True))}
            for path, column in columns.items():
                self._add_named(group, streams, times, [group.prefix + path] * len(labels), column)
            return
        names = [group.prefix + (name or value) for name in to_names(labels)]
        # Either of `name` and `type` may be what tells series apart, so both count.
        for path in layout.labels:
            if _are_words(group.fields[path]):
                names = list(map("{}.{}".format, names, group.fields[path]))
        names = check_names(names)
        self._add_named(group, streams, times, names, values)
        # Numbers beside a pair, such as its quality, come once for each name.
        for path, column in zip(layout.channels, beside.T, strict=True):
            if (known := ~np.isnan(column)).any():
                self._add_named(group, streams, times, [f"{name}.{path}" for name in names], column, known.tolist())

    def _values(self, group: Group, names: str | Column) -> None:
        names = [names] * len(group.owner) if isinstance(names, str) else check_names(names)
        streams = self._identity.streams(group, self._batch.records)
        self._add_named(group, streams, self._times(group), names, to_numbers(group.items))

    def _senml(self, group: Group) -> None:
        bases, seconds, names, values = map(list, zip(*group.items, strict=True))
        own = group.holding(values)
        if same(map(bool, bases)):
            own.stream, own.fields = bases, group.fields | {"bn": bases}
        streams = self._identity.streams(own, self._batch.records)
        if same([abs(count) < senml.RELATIVE_SECONDS for count in seconds]):
            now = self._identity.record_times(group, self._batch.records)
            times = [time + round(1000 * count) for time, count in zip(now, seconds, strict=True)]
        else:
            own.stamp = seconds
            times = self._times(own)
        self._add_named(own, streams, times, check_names(names), to_numbers(values))

    def _times(self, group: Group) -> Column:
        return self._identity.times(group, self._batch.records)

    def _add_named(
        self,
        group: Group,
        streams: Column,
        times: Column,
        names: Column,
        values: np.ndarray,
        keep: Column | None = None,
    ) -> None:
        """One value an item, each with its own channel."""
        if self._chooses_channels:
            keep = [
                self._is_wanted(name) and kept
                for name, kept in zip(names, keep or itertools.repeat(True), strict=False)
            ]
        if keep and not all(keep):
            group, values = group.take(np.flatnonzero(keep).tolist()), values[keep]
            streams, times, names = (list(itertools.compress(column, keep)) for column in (streams, times, names))
        self._batch.add_named(group, streams, times, names, values)


def _holds_readings(list_path: str) -> bool:
    return not list_path or list_path.rpartition(".")[2].lower() in vocabulary.LISTS


def _holds_sources(list_path: str) -> bool:
    return vocabulary.is_named(list_path, vocabulary.SOURCE_LISTS)


def _are_parts(group: Group) -> bool:
    """The objects in `phases` are parts of one reading, unless they have ids or times of their own."""
    return bool(group.siblings) and not _holds_readings(group.list_path)


def _prefix_of_part(group: Group, scalars: Fields, layout: Layout) -> str:
    """A part goes by its `name`, or else by its place, as a number in an array does."""
    names = next((scalars[path] for path in layout.labels if vocabulary.plain(path) == "name"), None)
    part = same(names) if names and _are_words(names) else same(rank[-1] for rank in group.rank or ())
    return group.prefix + (f"{group.list_path}." if _holds_sources(group.list_path) else "") + f"{part}."


def _are_words(column: Column) -> bool:
    return same([type(item) is str and bool(item) and not is_numeral(item) for item in column])


def _is_time_of_day(stamp: object) -> bool:
    text = str(stamp)
    return ":" in text[:3] or (len(text) <= 6 and text.isdigit())


def _stamps(scalars: Fields, layout: Layout, by_type: bool) -> Column | None:
    if not layout.time:
        # Avro declares a timestamp by its type, whatever its name.
        typed = (path for path in sorted(scalars) if by_type and datetime in set(map(type, scalars[path])))
        column = next((scalars[path] for path in typed if not vocabulary.is_of_other_event(path)), None)
        return column if column and same(map(type, column)) else None
    stamps = present(scalars[layout.time[-1]])
    if stamps and len(layout.time) == 2 and same(map(_is_time_of_day, stamps)):
        return list(map("{} {}".format, scalars[layout.time[0]], stamps))
    return stamps
