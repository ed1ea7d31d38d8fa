"""Local time, and when a series is next due."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from streamer.forecasting.columns import Ints
from streamer.forecasting.compiling import inner
from streamer.forecasting.state import Record

HOUR = 3_600_000
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.2425 * DAY
MONTH = YEAR / 12

_QUARTER_HOUR = HOUR // 4
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_KNOWN_QUARTERS = (-700_000 * 96, 2_900_000 * 96)  # within what `datetime` can hold


def utc_offsets(times: Ints, zone: ZoneInfo) -> Ints:
    """The milliseconds that `zone` is ahead of UTC at each time."""
    if zone.key == "UTC":
        return np.zeros(times.shape, np.int64)
    quarters, inverse = np.unique(np.clip(times // _QUARTER_HOUR, *_KNOWN_QUARTERS), return_inverse=True)
    moments = ((_EPOCH + timedelta(minutes=15 * quarter)).astimezone(zone) for quarter in quarters.tolist())
    offsets = [(moment.utcoffset() or timedelta()) // timedelta(milliseconds=1) for moment in moments]
    return np.array(offsets, np.int64)[inverse].reshape(times.shape)


def keep_midnight(targets: Ints, work: Record, zone: ZoneInfo) -> None:
    """Move the `targets` (m, h) of daily and slower series so that they stay at midnight when the clocks change."""
    if zone.key != "UTC" and (dated := (work["cadence"] >= DAY - HOUR) & (work["time"] % DAY == 0)).any():
        local = (targets[dated] + work["utc_offset"][dated, None] + DAY // 2) // DAY * DAY
        targets[dated] = local - utc_offsets(targets[dated], zone)


@inner
def whole_months(cadence: float) -> int:
    """The calendar months that a cadence stands for, or 0. A steady 28 days is four weeks."""
    months = int(cadence / MONTH + 0.5)
    return months if abs(cadence - months * MONTH) < 2 * DAY else 0


@inner
def due(time: int, cadence: float, step: int) -> int:
    """The local time `step` cadences after `time`."""
    if cadence < 28 * DAY or whole_months(cadence) == 0:
        return time + max(step, int(cadence * step + 0.5))
    day = time // DAY
    month = int(day * DAY / MONTH) + 1
    while _first_day(month) > day:
        month -= 1
    later = month + whole_months(cadence) * step
    last_day = _first_day(later + 1) - 1
    at_month_end = day + 1 == _first_day(month + 1)
    target = last_day if at_month_end else min(last_day, _first_day(later) + day - _first_day(month))
    return time + (target - day) * DAY


@inner
def _first_day(month: int) -> int:
    """Days from the epoch to the start of a month, itself counted from the epoch."""
    year, since_march = divmod(month + 1970 * 12 - 2, 12)  # a year that starts in March ends with its leap day
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * since_march + 2) // 5 - 719_468
