"""The JSON that platforms wrap around a device's values, each as a preset of paths."""

from dataclasses import dataclass

from streamer.formats.flattening import pick
from streamer.formats.groups import Column, each, same
from streamer.formats.refusals import Refused
from streamer.formats.scalars import to_names
from streamer.formats.syntax import parse_json, parse_json_column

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

    def bodies(self, documents: Column) -> Column:
        bodies = pick(documents, self.body)
        if None in bodies and same([body is None for body in bodies]) and not same(self.body in d for d in documents):
            raise Refused("empty", f"The message has no {self.body}. Check the device's decoder, and input.format.")
        if self.forwards and same([type(body) is str and body.lstrip().startswith(("{", "[")) for body in bodies]):
            return parse_json_column(bodies) or each(parse_json, list(map(str.encode, bodies)))
        return bodies

    def streams(self, documents: Column) -> Column:
        """With tags each is Influx's series key, such as `cpu,core=0,host=a`."""
        names = to_names(pick(documents, self.stream or ""))
        if not same(map(bool, names)):
            raise Refused("stream", f"The message has no {self.stream}. Check input.format, or set input.stream.")
        if not self.tags or same(map(type, tags := pick(documents, self.tags))) is not dict:
            return names
        keys = sorted(same(map(tuple, tags)))
        pattern = "%s" + "".join(f",{key.replace('%', '%%')}=%s" for key in _escaped(keys))
        values = (_escaped(to_names([tag[key] for tag in tags])) for key in keys)
        return list(map(pattern.__mod__, zip(_escaped(names), *values, strict=True)))

    def channels(self, documents: Column) -> Column | str:
        if not self.channel:
            return self.bare_name
        return [name or self.bare_name for name in to_names(pick(documents, self.channel))]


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


def recognise(keys: tuple[str, ...]) -> Envelope | None:
    """The envelope that a document's top-level keys give away."""
    for envelope in ENVELOPES.values():
        # ThingsBoard's keys are common words, and a message with more of them may name its own stream.
        if envelope.marks.issubset(keys) and (envelope.body != "values" or len(keys) == 2):
            return envelope
    return None


def _escaped(names: Column) -> Column:
    text = "".join(names)
    return [name.translate(_SERIES_ESCAPES) for name in names] if "," in text or "=" in text or "\\" in text else names
