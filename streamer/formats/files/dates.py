"""Dates and times written as text.

A parsed column is a frame with `clock`, in milliseconds since 1970 and null where unreadable, and `is_local`, true
where the text gave no offset so that `clock` is still on the wall clock.
"""

import re
from datetime import UTC, datetime, timedelta

import polars as pl

from streamer.errors import StreamerError
from streamer.formats.refusals import quote

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_PATTERN = (
    r"(?i)^\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?<a>[0-9]{{1,4}}|{_MONTH})[-/. ] ?(?<b>[0-9]{{1,4}}|{_MONTH})(?:[-/., ] ?(?<c>[0-9]{{1,4}})\.?)?"
    r"(?:(?:T|_|,?\s+)(?<hour>[01]?[0-9]|2[0-4])(?:[:.](?<minute>[0-5]?[0-9])"
    r"(?:[:.](?<second>[0-5]?[0-9]|60)(?:[.,](?<fraction>[0-9]+))?)?)?\s*(?<half>[ap])?(?:\.?m\.?)?)?"
    r"\s*(?<utc>Z|UTC|GMT)?(?:(?<sign>[-+])(?<hours>1[0-4]|0?[0-9])(?::?(?<minutes>[0-5][0-9]))?)?(?: UTC)?\s*$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(\.\d+)?(Z?)")
_ORDERS = {"dmy": "cba", "mdy": "cab", "ymd": "abc"}
"""Where the year, the month and the day are."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_YEARS_AHEAD = 10


def looks_like_dates(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    some = cells.drop_nulls().head(50)
    return 2 * (
        some.str.contains(_PATTERN) & ~some.str.contains(r"^\s*\d+[. ]\d+\s*$|^\d{1,3}(\.\d{3})+$")
    ).sum() > len(some)


def from_datetimes(instants: pl.Series) -> pl.DataFrame:
    is_local = getattr(instants.dtype, "time_zone", None) is None
    return pl.DataFrame({"clock": instants.dt.epoch("ms")}).with_columns(is_local=is_local)


def parse_by_pattern(text: pl.Series, pattern: str) -> pl.DataFrame:
    """Python's strptime, as for messages. polars' dialect takes `%f` for nanoseconds and wants minutes with hours."""

    def parse(cell: str) -> tuple[int | None, bool]:
        try:
            moment = datetime.strptime(cell, pattern)
        except (ValueError, re.error):
            return None, True
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1), not moment.tzinfo

    distinct = text.drop_nulls().unique()
    schema = {"clock": pl.Int64, "is_local": pl.Boolean}
    return _for_each_row(text, distinct, pl.DataFrame(list(map(parse, distinct)), schema, orient="row"))


def parse_dates(text: pl.Series, order: str | None) -> pl.DataFrame:
    first = text.drop_nulls().head(1).to_list()
    if first and (iso := _ISO.fullmatch(first[0])):
        pattern = f"%Y-%m-%d{iso[1]}%H:%M:%S{'%.f' if iso[2] else ''}{iso[3]}"
        instants = text.str.to_datetime(pattern, time_unit="ms", strict=False)
        if instants.null_count() == text.null_count():
            return from_datetimes(instants).with_columns(is_local=not iso[3])
    distinct = text.unique(maintain_order=True)
    parts = distinct.str.extract_groups(_PATTERN).struct.unnest()
    days = _choose_order(parts, distinct, order)
    parsed = parts.select(
        clock=days + _time_of_day() - _offset(),
        is_local=pl.col("utc").is_null() & pl.col("sign").is_null(),
    )
    return _for_each_row(text, distinct, parsed)


def _for_each_row(text: pl.Series, distinct: pl.Series, parsed: pl.DataFrame) -> pl.DataFrame:
    keyed = parsed.with_columns(text=distinct)
    return text.alias("text").to_frame().join(keyed, on="text", how="left", maintain_order="left").drop("text")


def _choose_order(parts: pl.DataFrame, text: pl.Series, order: str | None) -> pl.Series:
    """Each date's midnight. The one order under which the most are dates is the file's."""
    readings = {name: parts.select(_midnight(name)).to_series() for name in ([order] if order else _ORDERS)}
    fewest = min(days.null_count() for days in readings.values())
    (name, days), *rivals = [(name, days) for name, days in readings.items() if days.null_count() == fewest]
    for rival, other in rivals:
        if (differ := days.ne_missing(other)).any():
            raise StreamerError(
                f"Day and month cannot be told apart in dates such as {quote(text.filter(differ)[0])}. "
                f"Give --date-order {name} or --date-order {rival}."
            )
    return days


def _midnight(order: str) -> pl.Expr:
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    a_is_name, b_is_name = a.str.contains(r"^\D"), b.str.contains(r"^\D")
    year_leads = ~a_is_name & (a.str.len_bytes() == 4)

    def part(place: int) -> pl.Expr:
        return (
            pl.when(year_leads)
            .then([a, b, c.fill_null("1")][place])
            .when(c.is_null())
            .then([pl.when(b.str.len_bytes() == 4).then(b), a, pl.lit("1")][place])
            .when(a_is_name)
            .then([c, a, b][place])
            .when(b_is_name)
            .then([c, b, a][place])
            .otherwise(pl.col(_ORDERS[order][place]))
        )

    year, month, day = part(0), part(1), part(2)
    short = year.cast(pl.Int32, strict=False)
    # Readings are from the past, so 15/01/60 is in 1960.
    latest = datetime.now(UTC).year + _MOST_YEARS_AHEAD
    year = pl.when(year.str.len_bytes() == 2).then(latest - (latest - short) % 100).otherwise(short)
    month = month.str.to_lowercase().str.head(3).replace({name: str(number) for number, name in enumerate(_MONTHS, 1)})
    text = pl.when(year >= 1000).then(pl.concat_str(year, month, day, separator="-"))
    return text.str.to_date("%Y-%m-%d", strict=False).dt.epoch("ms")


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64).fill_null(0)


def _time_of_day() -> pl.Expr:
    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(_number("hour")).otherwise(_number("hour") % 12 + 12 * (half == "p"))
    fraction = pl.col("fraction").str.pad_end(3, "0").str.head(3).cast(pl.Int64).fill_null(0)
    return ((hour * 60 + _number("minute")) * 60 + _number("second")) * 1000 + fraction


def _offset() -> pl.Expr:
    return pl.when(pl.col("sign") == "-").then(-60_000).otherwise(60_000) * (_number("hours") * 60 + _number("minutes"))
