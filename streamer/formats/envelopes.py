"""The JSON that platforms wrap around a device's values, each as a preset of paths."""

from dataclasses import dataclass
from typing import Any

from streamer.formats.refusals import Refused
from streamer.formats.scalars import to_name
from streamer.formats.syntax import parse_json

_SERIES_ESCAPES = str.maketrans({character: f"\\{character}" for character in ",=\\"})


@dataclass(frozen=True, slots=True)
class Envelope:
    marks: set[str]
    """Top-level fields that give this envelope away."""
    body: str
    stream: str | None = None
    time: tuple[str, ...] = ()
    """The first of these that is there counts."""
    tags: str | None = None
    """An object whose entries are part of the stream's name."""
    channel: str | None = None
    """The field that names the channel when the body is a bare value."""
    bare_name: str = "value"
    """That channel's name otherwise."""
    forwards: bool = False
    """The body is the device's own message, maybe as a string, and may have an id and a time of its own."""

    def stream_of(self, document: dict[str, Any]) -> str:
        """With tags it is Influx's series key, such as `cpu,core=0,host=a`."""
        name = to_name(dig(document, self.stream)) if self.stream else ""
        tags = document.get(self.tags) if self.tags else None
        if not name or not isinstance(tags, dict):
            return name
        key = name + "".join([f",{tag}={tags[tag]}" for tag in sorted(tags)])
        if key.count(",") == key.count("=") == len(tags) and "\\" not in key:
            return key
        return _escape(name) + "".join(f",{_escape(tag)}={_escape(tags[tag])}" for tag in sorted(tags))

    def stamp_of(self, document: dict[str, Any]) -> Any:
        for path in self.time:
            if (stamp := dig(document, path)) is not None:
                return stamp
        return None

    def body_of(self, document: dict[str, Any]) -> Any:
        body = dig(document, self.body)
        if body is None and self.body not in document:
            raise Refused("empty", f"The message has no {self.body}. Check the device's decoder, and input.format.")
        if self.forwards and isinstance(body, str) and body.lstrip().startswith(("{", "[")):
            return parse_json(body.encode())
        return body

    def channel_of(self, document: dict[str, Any]) -> str:
        return (self.channel and to_name(document.get(self.channel))) or self.bare_name


ENVELOPES = {
    "telegraf": Envelope({"name", "tags", "fields"}, "fields", "name", ("timestamp",), tags="tags"),
    "connect": Envelope({"schema", "payload"}, "payload", forwards=True),
    "emqx": Envelope(
        {"clientid", "payload"},
        "payload",
        "clientid",
        ("timestamp", "publish_received_at"),
        channel="topic",
        forwards=True,
    ),
    "azure": Envelope({"deviceId", "content"}, "content", "deviceId", ("enqueuedTime", "timestamp"), forwards=True),
    "thingsboard": Envelope({"ts", "values"}, "values", time=("ts",)),
    "things_stack": Envelope(
        {"end_device_ids"},
        "uplink_message.decoded_payload",
        "end_device_ids.device_id",
        ("received_at", "uplink_message.received_at"),
    ),
    "chirpstack": Envelope({"deviceInfo", "object"}, "object", "deviceInfo.devEui", ("time",)),
    "home_assistant": Envelope(
        {"entity_id", "state", "last_updated"}, "state", "entity_id", ("last_updated",), bare_name="state"
    ),
}
_MARKS = frozenset().union(*(envelope.marks for envelope in ENVELOPES.values()))


def recognise(document: dict[str, Any]) -> Envelope | None:
    """The envelope that a document's top-level fields give away."""
    if not _MARKS.isdisjoint(document):
        fields = document.keys()
        for envelope in ENVELOPES.values():
            # ThingsBoard's fields are common words, and a message with more of them may name its own stream.
            if fields >= envelope.marks and (envelope.body != "values" or len(fields) == 2):
                return envelope
    return None


def dig(document: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    while isinstance(document, dict):
        if path in document:
            return document[path]
        head, dot, path = path.partition(".")
        if not dot:
            break
        document = document.get(head)
    return None


def _escape(part: Any) -> str:
    return str(part).translate(_SERIES_ESCAPES)
