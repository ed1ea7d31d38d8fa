"""Figures as people read them."""

import itertools
from collections.abc import Iterable
from datetime import datetime

from streamer.forecasting.calendar import DAY, HOUR, MONTH, WEEK, YEAR

_UNITS = ((YEAR, "year"), (MONTH, "month"), (WEEK, "week"), (DAY, "day"), (HOUR, "hour"), (60_000, "minute"))
_NOTHING = "-"


def counted(count: float, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """In the largest unit of which it is about a whole number, or a good many."""
    for size, unit in (*_UNITS, (1000, "second")):
        count = 1000 * seconds / size
        slack = 0.04 if size >= MONTH else 0.005
        if count >= 1 - slack and (abs(count - round(count)) <= slack * count or (count >= 2 and size != WEEK)):
            return counted(round(count) if abs(count - round(count)) <= slack * count else round(count, 1), unit)
    return f"{seconds:.3g} seconds"


def steps_in_words(steps: Iterable[int]) -> str:
    """Such as "steps 2 to 5, 9"."""
    steps = list(steps)
    runs = [[step for _, step in run] for _, run in itertools.groupby(enumerate(steps), lambda at: at[1] - at[0])]
    spans = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"step{'s' if len(steps) > 1 else ''} {spans}"


def number(value: float | None) -> str:
    if value is None:
        return _NOTHING
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.4g}" if value else "0"


def fraction(value: float | None) -> str:
    return _NOTHING if value is None else f"{value:z.3f}" if abs(value) < 100 else f"{value:.3g}"


def percent(value: float | None) -> str:
    return _NOTHING if value is None else f"{value:z,.0%}" if abs(value) >= 0.1 else f"{value:z.1%}"


def p_value(value: float | None) -> str:
    return _NOTHING if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def date(time: datetime | None, cadence_seconds: float) -> str:
    """As finely as the cadence calls for."""
    if time is None:
        return _NOTHING
    return f"{time:%Y-%m-%d}" + (
        "" if cadence_seconds >= 86400 else f" {time:%H:%M}" + f":{time:%S}" * (cadence_seconds < 60)
    )
