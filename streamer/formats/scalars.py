"""A field, or a column of them, as numbers, names or times."""

import itertools
import math
import operator
import re
import struct
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from streamer.formats import vocabulary
from streamer.formats.refusals import Refused, quote
from streamer.settings.inputs import InputSettings

MAX_NAME = 256
"""The most characters in the name of a stream or a channel."""
MAX_TIME = 9 * 10**12
"""Times are within this many milliseconds of 1970: the years 1685 to 2255."""
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
EPOCH_LIMITS = {"s": 1e11, "ms": 1e14, "us": 1e17}
"""In its unit, an epoch time from 1973 on is under this limit and not under the one before."""
LEAST_EPOCH = 10**8
"""A date that is a smaller number is no epoch time."""
SWITCHES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}

_NUMBER = re.compile(r"\s*+[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?\s*+", re.ASCII)
is_numeral = _NUMBER.fullmatch
COMPACT = re.compile(r"(20\d{6})(\d{4}|\d{6})")
"""202401310930, with or without seconds. As epoch milliseconds it would be in 1976, or centuries away."""
_PAST_COMPACT_MINUTES = 21 * 10**10
_COMPACT_DAY = re.compile(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
"""20240131. A device that counts seconds from its start passes through these too."""
_PAST_COMPACT_DAYS = 21 * 10**6
_PLAUSIBLE_SECONDS = (1.25e9, 4.1e9)
"""The years 2009 to 2099."""
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ZONE_NAME = re.compile(r"(?<=[-+]\d{4}) \w+$|\[[\w/+-]+\]$")
"""What Go and Java write after the offset."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_number(value: Any) -> float:
    """A finite number, or NaN for anything else."""
    if isinstance(value, str):
        if not is_numeral(value):
            return SWITCHES.get(value.lower(), math.nan)
    elif not isinstance(value, float | int | Decimal):
        return math.nan
    try:
        number = float(value)
    except OverflowError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def to_numbers(column: list[Any]) -> np.ndarray:
    """As `to_number`, except that an infinite float stays."""
    try:
        return to_array(column, "d")
    except (struct.error, OverflowError):
        texts = {value: to_number(value) for value in set(column) if type(value) is str}
        return to_array([texts[value] if type(value) is str else to_number(value) for value in column], "d")


def to_array(items: list[Any], code: str = "q") -> np.ndarray:
    """Integers, or with "d" floats. It is twice as fast as np.array, and takes no text for a number."""
    return np.frombuffer(
        bytearray(struct.Struct(f"{len(items)}{code}").pack(*items)), np.float64 if code == "d" else np.int64
    )


def to_name(value: Any) -> str:
    """An id as text, or "" where it names nothing. 7, 7.0 and "7" are one id."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(value) if math.isfinite(value) else ""
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return text if text.isprintable() and "\ufffd" not in text else value.hex()
    return str(value) if isinstance(value, int | Decimal | UUID) and not isinstance(value, bool) else ""


def to_names(column: list[Any]) -> list[str]:
    kinds = set(map(type, column))
    return column if kinds == {str} else list(map(str if kinds == {int} else to_name, column))


def join_columns(columns: list[list[str]]) -> list[str]:
    return columns[0] if len(columns) == 1 else list(map(join_names, zip(*columns, strict=True)))


def join_names(parts: Sequence[str]) -> str:
    """One stream name from several ids. Different ids never give the same name."""
    if len(parts) == 1:
        return parts[0]
    return "/".join([part.replace("%", "%25").replace("/", "%2F") for part in parts])


def epoch_unit(size: float) -> str:
    """The unit in which an epoch time of this size falls after 1973."""
    for unit, limit in EPOCH_LIMITS.items():
        if size < limit:
            return unit
    return "ns"


def is_instant(value: Any) -> bool:
    """Whether a value is a time by its look alone: a date, or a recent epoch number."""
    if isinstance(value, date) or (isinstance(value, str) and _ISO_DATE.match(value)):
        return True
    number = to_number(value)
    return _PLAUSIBLE_SECONDS[0] < number * NANOSECONDS[epoch_unit(number)] / 10**9 < _PLAUSIBLE_SECONDS[1]


def are_instants(column: list[Any]) -> list[bool]:
    """`is_instant` of each, sooner for the usual columns: small numbers, or epoch times of one unit."""
    numbers = to_numbers(column)
    least, most = float(numbers.min()), float(numbers.max())  # NaN where any is no number.
    if most < _PLAUSIBLE_SECONDS[0] or (most < 10 * least and is_instant(least) and is_instant(most)):
        return [is_instant(most)] * len(column)
    return list(map(is_instant, column))


class Clock:
    """Reads times as epoch milliseconds. The name of their `field` may tell their zone, or that they are dates."""

    def __init__(self, settings: InputSettings, zone: tzinfo, field: str = "") -> None:
        self._unit = settings.time_unit
        self._pattern = settings.time_format
        self._zone = zone if (offset := vocabulary.offset_in(field)) is None else timezone(offset)
        self._least_epoch = LEAST_EPOCH if vocabulary.is_date(field) and not self._unit else 0
        self._epochs = () if self._pattern else (int, float)

    def read(self, value: Any) -> int:
        try:
            time = self._from_number(value) if type(value) in self._epochs else self._from_other(value)
        except (ValueError, OverflowError, re.error):
            raise Refused(
                "time",
                f"The time {quote(value)} is not an epoch number or ISO 8601. Set input.time or input.time_format.",
            ) from None
        if not -MAX_TIME < time < MAX_TIME:
            raise Refused(
                "time", f"The time {quote(value)} is centuries away. Check the sender's clock, or set input.time_unit."
            )
        return time

    def read_alike(self, column: list[Any]) -> list[int] | None:
        """What `read` gives, but only for a column of the usual kinds that has no fault."""
        kinds = set(map(type, column))
        try:
            if self._pattern or len(kinds) > 1:
                return None
            if kinds == {int}:
                least, most = min(column), max(column)
                unit = self._unit or epoch_unit(least)
                if least < self._least_epoch or unit != (self._unit or epoch_unit(most)):
                    return None
                scale = NANOSECONDS[unit]
                may_be_compact = least < _PAST_COMPACT_MINUTES if unit == "ms" else least < _PAST_COMPACT_DAYS
                if (may_be_compact and not self._unit) or most * scale // 10**6 >= MAX_TIME:
                    return None
                return column if unit == "ms" else [number * scale // 10**6 for number in column]
            if kinds == {str} and all(map(operator.contains, column, itertools.repeat(":"))):
                column = list(map(datetime.fromisoformat, column))
            elif kinds != {datetime}:
                return None
            spans = map(operator.sub, column, itertools.repeat(_EPOCH))
            times = list(map(operator.floordiv, spans, itertools.repeat(_MILLISECOND)))
        except (TypeError, ValueError, OverflowError):
            return None
        return times if min(times) > -MAX_TIME and max(times) < MAX_TIME else None

    def _from_number(self, number: float) -> int:
        if 0 <= number < self._least_epoch:
            day = date.fromisoformat(str(number).removesuffix(".0"))  # 20240311
            if not 1900 <= day.year < 2100:
                raise ValueError
            return self._from_other(day)
        if not self._unit and _COMPACT_DAY.fullmatch(str(number).removesuffix(".0")):
            remedy = "Set input.time_format to %Y%m%d, or set input.time_unit."
            raise Refused("time", f"The time {quote(number)} may be a date or a count of seconds. {remedy}")
        scale = NANOSECONDS[self._unit or epoch_unit(abs(number))]
        if isinstance(number, int):
            if not self._unit and (compact := COMPACT.fullmatch(str(number))):
                return self._from_other("T".join(compact.groups()))
            return number * scale // 10**6
        return round(number * (scale / 10**3)) // 10**3

    def _from_other(self, value: Any) -> int:
        if self._pattern and isinstance(value, str | int):
            value = datetime.strptime(str(value), self._pattern)
        elif isinstance(value, str):
            if ":" not in value and is_numeral(value):
                return self._from_number(int(value) if value.isdigit() else float(value))
            value = datetime.fromisoformat(_ZONE_NAME.sub("", value).replace(" UTC", "Z").upper())
        elif type(value) is date:
            value = datetime(value.year, value.month, value.day)
        elif not isinstance(value, datetime):
            raise ValueError
        return ((value if value.tzinfo else value.replace(tzinfo=self._zone)) - _EPOCH) // _MILLISECOND
