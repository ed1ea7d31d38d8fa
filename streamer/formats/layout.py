"""Which of an object's fields are its stream, its time and its channels. Only their names decide."""

from dataclasses import dataclass

from streamer.formats import vocabulary
from streamer.formats.groups import Column, each
from streamer.formats.refusals import Refused, quote
from streamer.formats.scalars import MAX_NAME
from streamer.settings.inputs import InputSettings


@dataclass(frozen=True, slots=True)
class Layout:
    stream: tuple[str, ...]
    """Fields that surely name the stream."""
    loose_id: str | None
    """A field that may name the stream, or only the message: `id`, `turbine_id`."""
    time: tuple[str, ...]
    """The time's field, or a date's and a time of day's."""
    pair: tuple[str, str] | None
    """The fields of a name and value pair."""
    channels: tuple[str, ...]
    """Sorted, so that the order of a message's fields changes nothing."""
    names: tuple[str, ...]
    """Those channels' full names."""


def lay_out(paths: tuple[str, ...], prefix: str, settings: InputSettings) -> Layout:
    """The layout of an object with these dotted `paths`, whose channels' names will begin with `prefix`."""
    stream, pair = vocabulary.find_stream_and_pair(paths, settings.stream, settings.name, settings.value)
    time = _find_time(paths, settings.time)

    taken = {*stream, *time, *(pair or ())}
    channels = [path for path in paths if path not in taken and vocabulary.is_measurement(path, settings)]
    if not pair:
        channels = [path for path in channels if vocabulary.is_wanted(prefix + path, settings)]
    loose = [path for path in paths if path not in taken and vocabulary.may_name_source(path)]
    loose = [path for path in loose if not vocabulary.names_place(path)]
    loose = [path for path in loose if vocabulary.plain(path) == "id"] or loose
    loose_id = loose[0] if len(loose) == 1 and loose[0] not in channels else None
    channels.sort()
    return Layout(stream, loose_id, time, pair, tuple(channels), tuple(check_name(prefix + path) for path in channels))


def check_name(name: str) -> str:
    if len(name) > MAX_NAME:
        raise Refused("too_large", f"The name {quote(name)} is over {MAX_NAME} characters long. Send a shorter one.")
    return name


def check_names(names: Column) -> Column:
    return names if max(map(len, names)) <= MAX_NAME else each(check_name, names)


def _find_time(paths: tuple[str, ...], given: str | None) -> tuple[str, ...]:
    if given:
        return (given,) if given in paths and given != "record.time" else ()
    time = vocabulary.find(paths, vocabulary.TIME)
    if time and vocabulary.plain(time) == "time" and (day := vocabulary.find(paths, {"date": 0})):
        return day, time
    return (time,) if time else ()
