"""The stream and the time of a reading, where they come from the settings or from the Kafka record."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from streamer.formats import vocabulary
from streamer.formats.record import Record
from streamer.formats.refusals import Refused, quote
from streamer.formats.registry import SchemaRegistry
from streamer.formats.scalars import MAX_NAME, MAX_TIME, Clock, join_names, to_name
from streamer.formats.syntax import parse_json
from streamer.settings import Settings

_HEADER = "record.header."
_SERIAL_OR_UUID = re.compile(r"\d+|[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}", re.IGNORECASE)


class Identity:
    def __init__(self, settings: Settings, topic: str, registry: SchemaRegistry) -> None:
        self._topic = topic
        self._sources = settings.input.stream
        self._time_field = settings.input.time
        self._registry = registry
        self.clock = Clock(settings.input, settings.forecast.timezone)

    def stream(self, record: Record, fields: Mapping[str, Any], named: str = "", loose_id: str = "") -> str:
        """The stream of a reading whose fields call it `named` or, less surely, `loose_id`."""
        if self._sources:
            name = join_names([self._configured(source, record, fields) for source in self._sources])
        elif named:
            name = named
        elif loose_id and _is_own_id(loose_id, fields):
            name = loose_id
        else:
            name = (record.headers and self._usual_header(record)) or self._key(record) or loose_id
        if not name:
            detail = (
                "No usual field, header or key names the stream. Set input.stream to what does, or to record.topic."
            )
            raise Refused("stream", detail)
        if len(name) > MAX_NAME:
            raise Refused("stream", f"The stream's name is over {MAX_NAME} characters long. Set input.stream.")
        return name

    def time(self, record: Record, stamp: Any) -> int:
        """The time of a reading whose fields say `stamp`."""
        if self._time_field != "record.time":
            if stamp is not None:
                return self.clock.read(stamp)
            if self._time_field:
                raise Refused("time", f"The message has no {quote(self._time_field)}. Send it, or change input.time.")
        return self.record_time(record)

    def record_time(self, record: Record) -> int:
        if record.timestamp is None or not 0 <= record.timestamp < MAX_TIME:
            raise Refused("time", "Neither the message nor its record has a usable time. Send one, or set input.time.")
        return record.timestamp

    def _configured(self, source: str, record: Record, fields: Mapping[str, Any]) -> str:
        if source == "record.key":
            name = self._key(record)
        elif source == "record.topic":
            name = self._topic
        elif source.startswith(_HEADER):
            name = to_name(dict(record.headers).get(source.removeprefix(_HEADER)))
        else:
            name = to_name(fields.get(source))
        if not name:
            raise Refused("stream", f"The message has no {quote(source)}. Send it, or change input.stream.")
        return name

    def _usual_header(self, record: Record) -> str:
        headers = {name: value for name, value in record.headers if len(name) <= MAX_NAME}
        parts = [to_name(headers[name]) for name in _stream_headers(tuple(headers)[:64])]
        return join_names(parts) if parts and all(parts) else ""

    def _key(self, record: Record) -> str:
        key = record.key
        if not key:
            return ""
        try:
            if key[0] == 0 and self._registry.is_configured:
                return _key_document(self._registry.read(key))
            if key[0] in b'{"':
                return _key_document(parse_json(key))
        except Refused:
            pass  # It only began like a structured key: a Java long starts with a zero byte too.
        return to_name(key)


def _is_own_id(loose_id: str, fields: Mapping[str, Any]) -> bool:
    """A plain `id` outranks the key, unless it looks like one that is made for each message."""
    is_plain = any(fields.get(name) == loose_id for name in ("id", "Id", "ID"))
    return is_plain and not _SERIAL_OR_UUID.fullmatch(loose_id)


@functools.lru_cache(256)
def _stream_headers(names: tuple[str, ...]) -> tuple[str, ...]:
    topic = vocabulary.find(names, {"mqtttopic": 0})
    return vocabulary.find_stream(names) or ((topic,) if topic else ())


def _key_document(key: Any) -> str:
    if isinstance(key, dict) and key.keys() == {"schema", "payload"}:
        key = key["payload"]
    if not isinstance(key, dict):
        return to_name(key)
    parts = [to_name(key[field]) for field in sorted(key)]
    if not parts or not all(parts):
        raise Refused
    return join_names(parts)
