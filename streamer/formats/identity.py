"""The stream and the time of readings: from their fields, the settings or the Kafka record."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from streamer.formats import vocabulary
from streamer.formats.flattening import pick
from streamer.formats.groups import Column, Group, each, same
from streamer.formats.layout import Layout
from streamer.formats.record import Record
from streamer.formats.refusals import Refused, quote
from streamer.formats.registry import SchemaRegistry
from streamer.formats.scalars import MAX_NAME, MAX_TIME, Clock, join_columns, join_names, to_name, to_names
from streamer.formats.syntax import parse_json
from streamer.settings import Settings

_HEADER = "record.header."
_SERIAL_OR_UUID = re.compile(r"\d+|[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}", re.IGNORECASE)
_PLAIN_KEYS = re.compile(rb"[ !#-z|-~]*+")


class Identity:
    def __init__(self, settings: Settings, topic: str, registry: SchemaRegistry) -> None:
        self._topic = topic
        self._sources = settings.input.stream
        self._time_field = settings.input.time
        self._registry = registry
        self._clock = functools.lru_cache(256)(functools.partial(Clock, settings.input, settings.forecast.timezone))

    def ids(self, group: Group, scalars: dict[str, Column], layout: Layout) -> tuple[Column | None, Column | None]:
        """The sure and the loose names of some objects' streams, within the streams of what holds them."""
        own = [_filled(scalars[path]) for path in layout.stream]
        if own and not own[0]:
            raise Refused(
                "stream", f"The field {quote(layout.stream[0])} names nothing. Fill it in, or set input.stream."
            )
        ids = list(filter(None, own))
        if not ids and layout.loose_id and (loose := _filled(scalars[layout.loose_id])):
            # The key cannot tell a list's items apart. Elsewhere only an `id` not made for each message outranks it.
            is_bare = layout.loose_id.lower() == "id"
            if group.siblings:
                if is_bare and layout.time and _are_serial(loose):
                    _refuse_ids_of_readings(group, layout.loose_id, layout.time[-1])
            elif not is_bare or group.stream or _are_serial(loose):
                return group.stream, loose
            ids = [loose]
        if not ids:
            return group.stream, group.loose_id
        if group.stream and not same(map(str.__eq__, group.stream, ids[0])):
            ids.insert(0, group.stream)
        return join_columns(ids), None

    def streams(self, group: Group, batch: Sequence[Record]) -> Column:
        if self._sources:
            names = join_columns([self._configured(source, group, batch) for source in self._sources])
        else:
            names = group.stream or self._from_records([batch[place] for place in group.owner]) or group.loose_id or []
        if not names:
            detail = (
                "No usual field, header or key names the stream. Set input.stream to what does, or to record.topic."
            )
            raise Refused("stream", detail)
        if max(map(len, names)) > MAX_NAME and same(len(name) > MAX_NAME for name in names):
            raise Refused("stream", f"The stream's name is over {MAX_NAME} characters long. Set input.stream.")
        return names

    def times(self, group: Group, batch: Sequence[Record]) -> Column:
        if self._time_field != "record.time":
            if group.stamp:
                clock = self._clock(group.stamp_field)
                return clock.read_alike(group.stamp) or each(clock.read, group.stamp)
            if self._time_field:
                raise Refused("time", f"The message has no {quote(self._time_field)}. Send it, or change input.time.")
        return self.record_times(group, batch)

    def record_times(self, group: Group, batch: Sequence[Record]) -> Column:
        times = [batch[place].timestamp for place in group.owner]
        if not same([time is not None and 0 <= time < MAX_TIME for time in times]):
            raise Refused("time", "Neither the message nor its record has a usable time. Send one, or set input.time.")
        return times

    def _configured(self, source: str, group: Group, batch: Sequence[Record]) -> Column:
        if source == "record.key":
            column = self._keys([batch[place].key for place in group.owner])
        elif source == "record.topic":
            column = [self._topic] * len(group.owner)
        elif source.startswith(_HEADER):
            header = source.removeprefix(_HEADER)
            column = [dict(batch[place].headers).get(header) for place in group.owner]
        else:
            column = group.fields.get(source, [None])
        if names := _filled(column):
            return names
        raise Refused("stream", f"The message has no {quote(source)}. Send it, or change input.stream.")

    def _from_records(self, records: list[Record]) -> Column | None:
        headers = [record.headers for record in records]
        named = any(headers) and _filled(list(map(_stream_of_headers, headers)))
        return named or _filled(self._keys([record.key for record in records]))

    def _keys(self, keys: Column) -> Column:
        if all(keys) and _PLAIN_KEYS.fullmatch(b"".join(keys)):
            return list(map(bytes.decode, keys))
        return list(map(self._key, keys))

    def _key(self, key: bytes | None) -> str:
        try:
            if key and key[0] == 0 and any(key[1:5]) and self._registry.is_configured:
                return _key_document(self._registry.read(key)) or to_name(key)
            if key and key[0] in b'{"':
                return _key_document(parse_json(key)) or to_name(key)
        except Refused:
            pass  # It only began like a structured key: a Java long starts with a zero byte too.
        return to_name(key)


def _filled(column: Column) -> Column | None:
    """The column as names, or None where they are all empty."""
    names = to_names(column)
    return names if all(names) or same(map(bool, names)) else None


def _are_serial(names: Column) -> bool:
    return same([bool(_SERIAL_OR_UUID.fullmatch(name)) for name in names])


def _refuse_ids_of_readings(group: Group, id_path: str, time_path: str) -> None:
    """Ids in a list name sources where the list's name says so, one comes twice, or several share its only time."""

    def are_sources(items: Column) -> bool:
        ids, times = ({repr(value) for value in pick(items, path)} for path in (id_path, time_path))
        return len(ids) < len(items) or len(times) == 1 < len(ids)

    if vocabulary.is_named(group.list_path, vocabulary.SOURCE_LISTS):
        return
    lists = group.siblings or []
    verdicts = {key: are_sources(items) for key, items in {id(items): items for items in lists}.items()}
    if not same(verdicts[id(items)] for items in lists):
        raise Refused(
            "stream",
            f"The {quote(id_path)} in the list may number sensors, or only readings. "
            "Set input.stream to what names the stream, with or without it.",
        )


def _stream_of_headers(headers: Sequence[tuple[str, bytes | None]]) -> str:
    values = {name: value for name, value in headers[:64] if len(name) <= MAX_NAME}
    ids = [to_name(values[name]) for name in _stream_headers(tuple(values))]
    return join_names(ids) if ids and all(ids) else ""


@functools.lru_cache(256)
def _stream_headers(names: tuple[str, ...]) -> tuple[str, ...]:
    topic = vocabulary.find(names, {"mqtttopic": 0})
    return vocabulary.find_stream(names) or ((topic,) if topic else ())


def _key_document(key: Any) -> str:
    if isinstance(key, dict) and key.keys() == {"schema", "payload"}:
        key = key["payload"]
    if not isinstance(key, dict):
        return to_name(key)
    ids = [to_name(key[field]) for field in sorted(key)]
    return join_names(ids) if ids and all(ids) else ""
