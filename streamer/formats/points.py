"""Rows such as [[time, value], ...], as time-series databases and their APIs send them."""

import math
import re
from typing import Any

from streamer.formats.refusals import Refused
from streamer.formats.scalars import COMPACT, LEAST_EPOCH, is_instant, to_number

_WRITTEN_DATE = re.compile(r"\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d )|\d{4}[/.]\d\d?[/.]\d")
_ROWS_JUDGED = 8
_REMEDY = 'Name the places in a list called "columns" beside it, send objects, or drop it with input.exclude.'


def to_points(rows: list[Any], columns: Any, time_field: str) -> list[Any] | None:
    """The objects that say the same as `rows`, or None where they are no rows of readings.

    `columns` may name their places. An item that is no such row becomes None, and is refused by itself.
    """
    sample = list(filter(_is_row, rows[:: len(rows) // _ROWS_JUDGED + 1]))
    if not sample:
        return None
    first, last = (_share_of_times([row[place] for row in sample]) for place in (0, -1))
    if max(first, last) <= 0.5:
        return None
    if type(columns) is list and set(map(type, columns)) == {str}:
        return [dict(zip(columns, row, strict=True)) if _fits(row, columns) else None for row in rows]
    if min(first, last) > 0.5:
        raise Refused("time", f"Either end of a list's rows may be their time. {_REMEDY}")
    return [_point(row, first > last, time_field) if _is_row(row) else None for row in rows]


def _point(row: list[Any], time_is_first: bool, time_field: str) -> dict[str, Any]:
    time, values = (row[0], row[1:]) if time_is_first else (row[-1], row[:-1])
    if len(values) == 1:
        return {time_field: time, "value": values[0]}
    if any(type(value) is str and math.isnan(to_number(value)) for value in values):
        raise Refused("unreadable", f"A word in a list's rows may say what their values are of. {_REMEDY}")
    return {time_field: time, "value": values}


def _is_row(item: Any) -> bool:
    return type(item) is list and len(item) > 1


def _fits(item: Any, columns: list[str]) -> bool:
    return type(item) is list and len(item) == len(columns)


def _is_time(value: Any) -> bool:
    """Also a date that needs `input.time_format`, so that it is read by that or refused."""
    if type(value) in (int, float) and value < LEAST_EPOCH:
        return False
    text = str(value) if type(value) in (str, int) else ""
    return is_instant(value) or bool(_WRITTEN_DATE.match(text) or COMPACT.fullmatch(text))


def _share_of_times(items: list[Any]) -> float:
    """Among those that are times or numbers: a damaged item has no say."""
    votes = [is_time for item in items if (is_time := _is_time(item)) or not math.isnan(to_number(item))]
    return sum(votes) / max(1, len(votes))
