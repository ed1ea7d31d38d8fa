"""What the usual names of fields and columns mean. Each list is in order of preference."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta

from streamer.settings.inputs import InputSettings


def _ranks(names: str) -> dict[str, int]:
    return {name: rank for rank, name in enumerate(names.split())}


STREAM = _ranks("stream streamid streamname seriesid uniqueid")
DEVICE = _ranks("""
    deviceid devid deveui devicename device entityid machineid assetid equipmentid meterid stationid nodeid thingid
    thingname vehicleid unitid machine asset station serialnumber serial imei mac macaddress
""")
SENSOR = _ranks("sensorid sensorname sensor")
_MAYBE_TIME = "t dt tm times timesec timeseconds timeus timens tms unix stamp tstamp localtime gpstime"
ANY_TIME = _ranks(f"""
    timestamp ts datetime eventtime eventtimestamp measuredat observedat recordedat sampledat timestampms timestampns
    timestampus timestamputc datetimeutc timeutc utctime timems tsms unixtime unixtimestamp epoch epochms epochtime
    measurementtime readingtime sampletime devicetime time {_MAYBE_TIME} date devicetimestamp measurementtimestamp
    readingtimestamp eventts timestampseconds timestamps collectedat capturedat reportedat lastupdated updatedat
    createdat lastseen sentat publishedat receivedat servertime utc ds
""")
MAYBE_TIME = _ranks(_MAYBE_TIME)
"""Times only where they hold one: `t` is as often a temperature."""
TIME = {name: rank for name, rank in ANY_TIME.items() if name not in MAYBE_TIME}
NAME = _ranks("""
    channel metric metricname field measurement measure measurename parameter variable quantity signal tag tagname
    property attribute sensortype name type key
""")
VALUE = _ranks("value val reading metricvalue measurevalue values")

LISTS = _ranks("""
    readings measurements measures values data samples records items metrics events results payload telemetry points
    observations messages batch rows
""")
SOURCE_LISTS = _ranks("sensors devices")
PLACES = _ranks("site plant location farm zone area room building city line source name")

_ID_WORDS = frozenset({"id", "uuid", "guid", "eui", "key", "host", "hostname"})
_NUMBERED = re.compile(r"node|mote|(node|device|sensor|machine|station|meter|unit)(no|nr|num|number)")
_OTHER_EVENT = re.compile(
    r"calibrat|install|maintenance|inspect|firmware|warranty|manufactur|commission|expir|config"
    r"|\b(next|previous|last)\b(?! (read|measur|sampl|observ|value|update|seen|message|report|data|state))"
)
_ZONE = re.compile(r"(?:(?<![A-Za-z])(?i:utc|gmt)|(?<=[a-z])(?:UTC|GMT|Utc))(?: ?([-+])([01]?\d):?([0-5]\d)?)?")
_TIME_WORDS = frozenset({"timestamp", "ts", "at", "date", "datetime", "epoch"})
_NOT_A_SOURCE = _ranks("""
    message msg event reading record row request trace span correlation session batch packet frame gateway tenant
    schema transaction sequence seq api customer org organization user group fleet project type model job order lot
    fault error status mode state sample measurement observation
""")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def plain(name: str) -> str:
    """`deviceId`, `DEVICE_ID` and `device.id` are all `deviceid`."""
    return "".join(words(name))


def _rank(path: str, usual: dict[str, int]) -> tuple[int, int, str] | None:
    parts = path.split(".")
    for length in (2, 1):
        if (rank := usual.get(plain(".".join(parts[-length:])))) is not None:
            return max(0, len(parts) - length), rank, path
    return None


def find(paths: Iterable[str], usual: dict[str, int]) -> str | None:
    """The shallowest of the dotted `paths` that has a `usual` name. Their order plays no part."""
    found = [rank for path in paths if (rank := _rank(path, usual))]
    return min(found)[2] if found else None


def is_named(path: str, usual: dict[str, int]) -> bool:
    return _rank(path, usual) is not None


def find_labels(paths: Iterable[str]) -> list[str]:
    """The fields that may say what a `value` is of, best first."""
    return [rank[2] for rank in sorted(filter(None, (_rank(path, NAME) for path in paths if not is_id(path))))]


def find_stream(paths: Sequence[str]) -> tuple[str, ...]:
    """The fields that surely name a stream. A sensor's name is only unique within its device, so both count."""
    if stream := find(paths, STREAM):
        return (stream,)
    return tuple(filter(None, (find(paths, DEVICE), find(paths, SENSOR))))


def find_stream_and_pair(
    paths: Sequence[str], stream: Sequence[str], name: str | None, value: str | None
) -> tuple[tuple[str, ...], tuple[str, str] | None]:
    """The fields that name the stream, and those of a name and value pair. Any that are given are kept."""
    found = tuple(path for path in stream if path in paths) if stream else find_stream([p for p in paths if p != name])
    rest = [path for path in paths if path not in found]
    name, value = name or find(rest, NAME), value or _sole_value(rest)
    if value not in rest:
        return found, None
    if not name and not stream and len(found) == 2 and not plain(found[1]).endswith("id"):
        # In {"device": "a", "sensor": "humidity", "value": 40} the sensor is the channel.
        return found[:1], (found[1], value)
    return found, (name, value) if name in rest else None


def _sole_value(paths: Sequence[str]) -> str | None:
    """`temperature.value` beside `humidity.value` is a channel of its own, and no half of a pair."""
    ranks = sorted(filter(None, (_rank(path, VALUE) for path in paths)))
    return ranks[0][2] if ranks and not any(rank[:2] == ranks[0][:2] for rank in ranks[1:]) else None


def is_id(path: str) -> bool:
    if not _ID_WORDS.isdisjoint(words(path)[-1:]) or _NUMBERED.fullmatch(plain(path)):
        return True
    return any(_rank(path, usual) for usual in (STREAM, DEVICE, SENSOR))


def may_name_source(path: str) -> bool:
    """True of `turbine_id`, but not of `message_id`."""
    return is_id(path) and _NOT_A_SOURCE.keys().isdisjoint(words(path))


def names_place(path: str) -> bool:
    """True of `room` and `site_id`. A place may hold one stream or many."""
    return not PLACES.keys().isdisjoint(words(path))


def is_time(path: str) -> bool:
    # A bare `AT` is an air temperature, and `cycle_time` is a measurement.
    holder, _, field = path.rpartition(".")
    spelled = words(field)
    is_part = plain(holder.rpartition(".")[2]) in ("timestamp", "ts", "datetime", "date")  # as in `timestamp.nanos`
    return is_part or _rank(path, TIME) is not None or (len(spelled) > 1 and spelled[-1] in _TIME_WORDS)


def is_date(name: str) -> bool:
    return any(word.startswith("date") for word in words(name))


def is_of_other_event(path: str) -> bool:
    """True of `last_calibration.date`, which does not date the reading."""
    return bool(_OTHER_EVENT.search(" ".join(words(path.rpartition(".")[0]))))


def offset_in(name: str) -> timedelta | None:
    """Senders name the zone once, as in `timestamp_utc` or `Date Time, GMT-05:00`."""
    if not (zone := _ZONE.search(name)):
        return None
    sign, hours, minutes = zone.groups("0")
    return (-1 if sign == "-" else 1) * timedelta(hours=int(hours), minutes=int(minutes))


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names this channel, or an object that holds it."""
    return any(
        name == pattern or name.startswith(f"{pattern}.") or fnmatch.fnmatchcase(name, pattern) for pattern in patterns
    )


def is_wanted(channel: str, settings: InputSettings) -> bool:
    """Whether `input.channels` and `input.exclude` let this channel through."""
    return (not settings.channels or matches(channel, settings.channels)) and not matches(channel, settings.exclude)


def is_measurement(path: str, settings: InputSettings) -> bool:
    """Ids and times are not, unless `input.channels` spells them out."""
    return path in settings.channels or not (is_id(path) or is_time(path))
