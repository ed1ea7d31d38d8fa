"""Which of an object's fields are its stream, its time and its channels."""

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
    maybe_times: tuple[str, ...]
    """Fields such as `t`, whose values decide whether they are times."""
    pair: tuple[str, str] | None
    """The fields of a name and value pair."""
    labels: tuple[str, ...]
    """Other fields that may say what a value is of, such as a `type` beside the pair's `name`."""
    channels: tuple[str, ...]
    """Sorted, so that the order of a message's fields changes nothing."""
    names: tuple[str, ...]
    """Those channels' full names."""


def lay_out(paths: tuple[str, ...], prefix: str, instants: tuple[str, ...] = (), *, settings: InputSettings) -> Layout:
    """The layout of an object with these dotted `paths`, whose channels' names will begin with `prefix`.

    `instants` are those of its `maybe_times` that hold times.
    """
    stream, pair = vocabulary.find_stream_and_pair(paths, settings.stream, settings.name, settings.value)
    time = _find_time(paths, instants, settings.time)

    taken = {*stream, *time, *instants, *(pair or ())}
    free = [path for path in paths if path not in taken]
    maybe_times = [p for p in free if p not in settings.channels and vocabulary.is_named(p, vocabulary.MAYBE_TIME)]
    labels = [path for path in free if path == settings.name] if settings.name else vocabulary.find_labels(free)
    holder = pair[0].rpartition(".")[0] if pair else ""
    labels = [path for path in labels if path.rpartition(".")[0] == holder]
    channels = [path for path in free if vocabulary.is_measurement(path, settings)]
    if not pair:
        channels = [path for path in channels if vocabulary.is_wanted(prefix + path, settings)]
    loose = [path for path in free if vocabulary.may_name_source(path)]
    loose = [path for path in loose if not vocabulary.names_place(path)]
    loose = [path for path in loose if vocabulary.plain(path) == "id"] or loose
    loose_id = loose[0] if len(loose) == 1 and loose[0] not in channels else None
    channels.sort()
    names = tuple(check_name(prefix + path) for path in channels)
    return Layout(stream, loose_id, time, tuple(maybe_times), pair, tuple(labels), tuple(channels), names)


def check_name(name: str) -> str:
    if len(name) > MAX_NAME:
        raise Refused("too_large", f"The name {quote(name)} is over {MAX_NAME} characters long. Send a shorter one.")
    return name


def check_names(names: Column) -> Column:
    return names if max(map(len, names)) <= MAX_NAME else each(check_name, names)


def _find_time(paths: tuple[str, ...], instants: tuple[str, ...], given: str | None) -> tuple[str, ...]:
    if given:
        return (given,) if given in paths and given != "record.time" else ()
    times = [path for path in paths if path in instants or vocabulary.is_named(path, vocabulary.TIME)]
    times = [path for path in times if not vocabulary.is_of_other_event(path)]
    time = vocabulary.find(times, vocabulary.ANY_TIME)
    if time and vocabulary.plain(time) == "time" and (day := vocabulary.find(times, {"date": 0})):
        return day, time
    return (time,) if time else ()
