"""A file's time columns as epoch milliseconds."""

import re
from datetime import timedelta
from zoneinfo import ZoneInfo

import polars as pl

from streamer.errors import StreamerError
from streamer.formats import vocabulary
from streamer.formats.files.dates import from_datetimes, parse_by_pattern, parse_dates
from streamer.formats.files.sheet import Sheet, listed
from streamer.formats.scalars import EPOCH_LIMITS, LEAST_EPOCH, MAX_TIME, NANOSECONDS
from streamer.settings.inputs import InputSettings

CALENDAR_PARTS = ("year", "month", "day", "hour", "minute", "second")

_DAY = 86_400_000
_SPREADSHEET_1970 = 25_569
_SPREADSHEET_DAYS = (20_000, 60_000)
_COMPACT_DIGITS = (6, 8, 10, 12, 14)
_YEARS = (1600, 2200)
_USUALLY = 0.9
_UNITS = {
    "ns nanoseconds": 1e-6,
    "us \u00b5s \u03bcs micros microseconds": 1e-3,
    "ms msec millis milliseconds": 1,
    "s sec secs second seconds": 1000,
    "min mins minute minutes": 60_000,
    "h hr hrs hour hours": 3_600_000,
    "days": _DAY,
}
_MILLISECONDS = {name: size for names, size in _UNITS.items() for name in names.split()}
_CLOCK_PARTS = ((3_600_000, 24), (60_000, 59), (1000, 61))
"""The milliseconds in an hour, a minute and a second, and the most of each that a time of day has."""
_SUMMARY = r"(?i)^\s*((grand |sub)?totals?|sum(me)?|average|avg|mean|min(imum)?|max(imum)?)\b"


def read_times(sheet: Sheet, columns: list[str], settings: InputSettings) -> tuple[Sheet, pl.DataFrame]:
    """The rows that are readings, and their times as `dates` describes them."""
    times = _in_zone_of_header(_parse(sheet, columns, settings), columns)
    timeless = (times["clock"].abs() >= MAX_TIME).fill_null(True)
    if not timeless.any():
        return sheet, times
    rest = sheet.filter(timeless)
    if (lost := _holds_data(rest, columns)).any() or timeless.all():
        cells = rest.frame.select(pl.concat_str(columns, separator=" ", ignore_nulls=True).alias(" ".join(columns)))
        complaint = "is not a time. Mend the row, or give --time-column, --date-order, --time-format or --time-unit."
        rest.refuse(lost if lost.any() else ~lost, cells.to_series(), complaint)
    _refuse_other_headers(sheet.filter(timeless & ((~timeless).cum_sum() > 0)), columns[0])
    if skipped := rest.frame.select(pl.any_horizontal(pl.all().cast(pl.String).str.contains(r"\S")).sum()).item():
        sheet.notes.append(f"Skipped {skipped:,} rows of units, totals or remarks.")
    return sheet.filter(~timeless), times.filter(~timeless)


def _in_zone_of_header(times: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    if (named := vocabulary.offset_in(" ".join(columns))) is None:
        return times
    offset = named // timedelta(milliseconds=1)
    return times.with_columns(pl.col("clock") - offset * pl.col("is_local").cast(pl.Int64), is_local=False)


def _refuse_other_headers(timeless: Sheet, time_column: str) -> None:
    """Where files were joined, the rows under a different header would go to the wrong columns."""
    cells = timeless.frame.select(pl.all().cast(pl.String).fill_null("").str.strip_chars(' \t"\ufeff'))
    is_header = cells.select(pl.any_horizontal(pl.all() == time_column)).to_series()
    for name in cells.columns if is_header.any() else ():
        # A repeated name has a number after it.
        if (differs := is_header & ~cells[name].is_in(["", name, re.sub(r"_\d+$", "", name)])).any():
            timeless.refuse(differs, cells[name], "is in a header unlike the first. Give all rows the same columns.")


def _holds_data(timeless: Sheet, time_columns: list[str]) -> pl.Series:
    """Blank rows, units, repeated headers, remarks and totals do not."""
    cells = timeless.frame.select(pl.all().cast(pl.String).fill_null(""))
    has_number = [
        cells[name].str.contains(r"^[\s(+-]*\d[\d\s.,)eE+-]*$") & (cells[name] != name) for name in cells.columns
    ]
    is_undated = ~cells[time_columns[0]].str.contains(r"\d")
    is_summary = (cells.select(pl.any_horizontal(pl.all().str.contains(_SUMMARY))).to_series()) & is_undated
    is_remark = cells.to_series().str.starts_with("#") & ~cells.to_series().str.contains(r"^#[A-Z#]")
    return pl.DataFrame(has_number).select(pl.any_horizontal(pl.all())).to_series() & ~is_summary & ~is_remark


def _parse(sheet: Sheet, columns: list[str], settings: InputSettings) -> pl.DataFrame:
    first, *rest = (sheet.frame[name] for name in columns)
    pattern = settings.time_format
    if pattern and pattern != "excel" and (rest or first.dtype not in (pl.Date, pl.Datetime)):
        text = sheet.frame.select(pl.concat_str(columns, separator=" ")).to_series().str.strip_chars()
        return parse_by_pattern(text, pattern)

    if first.dtype in (pl.Date, pl.Datetime):
        times = from_datetimes(first)
    elif vocabulary.plain(first.name) == "year" or (len(rest) > 1 and _is_numeric(first) and _size(first) < 10_000):
        parts = [pl.lit(_as_text(cells)) for cells in (first, *rest[:2])] + [pl.lit("1")] * 2
        times, rest = parse_dates(pl.select(pl.concat_str(parts[:3], separator="-")).to_series(), "ymd"), rest[2:]
    elif _is_numeric(first):
        times = _from_numbers(first, settings)
    else:
        times = parse_dates(first.cast(pl.String), settings.files.date_order)
    for cells, (scale, most) in zip(rest, _CLOCK_PARTS, strict=False):
        if _is_numeric(cells):
            count, unit = _as_float(cells), _unit_of(cells)
            # With no unit named, 9.30 may be half past nine.
            fits = count >= 0 if unit else count.is_between(0, most) & ((count % 1 == 0) | (scale == 1000))
            since = pl.when(fits).then(count * (unit or scale)).round().cast(pl.Int64, strict=False)
            times = times.with_columns(pl.col("clock") + pl.when(since <= _DAY).then(since))
        else:
            of_day = parse_dates("1970-01-01 " + cells.cast(pl.String), None)
            times = times.with_columns(pl.col("clock") + of_day["clock"], pl.col("is_local") & of_day["is_local"])
    return times


def _as_float(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars().str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False).fill_nan(None)


def _as_text(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.strip_chars().str.replace(r"[.,]0$", "")


def _is_numeric(cells: pl.Series) -> bool:
    some = cells.drop_nulls().head(50)
    return cells.dtype.is_numeric() or (cells.dtype == pl.String and 2 * _as_float(some).null_count() < len(some))


def _size(cells: pl.Series) -> float:
    return abs(float(_as_float(cells).median() or 0))  # type: ignore[arg-type]


def _unit_of(cells: pl.Series) -> float | None:
    """The milliseconds in the unit that ends the column's name, as in `Time (min)`."""
    return _MILLISECONDS.get("".join(vocabulary.words(cells.name)[-1:]))


def _from_compact(numbers: pl.Series, digits: int) -> pl.DataFrame:
    """20240131 or 2024013109, and so on down to seconds."""
    text = numbers.cast(pl.Int64, strict=False).cast(pl.String)
    text = (
        (text + "01" * (digits == 6)).str.pad_end(14, "0").set((text.str.len_bytes() != digits).fill_null(False), None)
    )
    return parse_dates(text.str.replace(r"^(....)(..)(..)(..)(..)", "${1}-${2}-${3} ${4}:${5}:"), "ymd")


def _from_numbers(cells: pl.Series, settings: InputSettings) -> pl.DataFrame:
    whole = cells.cast(pl.Int64, strict=False)
    is_whole = not cells.dtype.is_float() and whole.null_count() == cells.null_count()
    numbers = whole if is_whole else _as_float(cells)
    size, is_date = _size(numbers), vocabulary.is_date(cells.name)
    if not settings.time_unit:
        if size < 1e11 and (step := _unit_of(cells)):
            return pl.select(
                clock=(numbers.cast(pl.Float64) * step).round().cast(pl.Int64, strict=False), is_local=False
            )
        # 20240131 is a date. As epoch seconds it would be in 1970.
        digits = len(str(int(min(size, 1e18))))
        if digits in _COMPACT_DIGITS and str(int(size))[:2] in ("19", "20"):
            times = _from_compact(numbers, digits)
            if times["clock"].count() > _USUALLY * numbers.count():
                return times
        may_be_days = numbers.drop_nulls().is_between(*_SPREADSHEET_DAYS).all()
        if settings.time_format == "excel" or (may_be_days and is_date):
            # Days written with a few decimals miss the second by some milliseconds.
            seconds = ((numbers - _SPREADSHEET_1970) * (_DAY / 1000)).round()
            return pl.select(clock=seconds.cast(pl.Int64, strict=False) * 1000, is_local=True)
        if may_be_days:
            raise StreamerError(
                f"The column {listed([cells.name])} may count seconds, or days as spreadsheets do. "
                "Give --time-unit s or --time-format excel."
            )
        if (is_date and size < LEAST_EPOCH) or numbers.drop_nulls().is_between(*_YEARS).all():
            raise StreamerError(
                f"The column {listed([cells.name])} holds numbers that are too small for epoch times. "
                "Give their pattern, as in --time-format %Y or --time-format %d%m%Y, or give --time-unit."
            )
    # As in messages, each number's own size tells its unit: a logger may have changed from seconds to milliseconds.
    scale = pl.lit(NANOSECONDS[settings.time_unit or "ns"], pl.Int64)
    for unit, limit in () if settings.time_unit else reversed(EPOCH_LIMITS.items()):
        scale = pl.when(numbers.cast(pl.Float64).abs() < limit).then(NANOSECONDS[unit]).otherwise(scale)
    clock = (pl.lit(numbers).cast(pl.Float64) * (scale / 10**3)).round().cast(pl.Int64, strict=False) // 10**3
    if is_whole:
        clock = pl.when(scale <= 10**6).then(pl.lit(numbers) // (10**6 // scale)).otherwise(clock)
    return pl.select(clock=clock, is_local=False)


def localise(sheet: Sheet, times: pl.DataFrame, series: pl.DataFrame, zone: ZoneInfo) -> pl.Series:
    """Epoch milliseconds. Where clocks go back, a series' first pass through the repeated hour is the earlier one."""
    clock, is_local = times["clock"], times["is_local"]
    if not is_local.any():
        return clock
    sheet.notes.append(f"Took times with no offset as {zone.key}.")
    if zone.key == "UTC":
        return clock
    wall = clock.cast(pl.Datetime("ms"))
    if (clock % _DAY == 0).all():
        # These are plain dates, and a day whose midnight is skipped begins an hour later.
        exists = wall.dt.replace_time_zone(zone.key, ambiguous="earliest", non_existent="null").is_not_null()
        wall = wall.zip_with(exists, wall.dt.offset_by("1h"))
    early, late = (
        wall.dt.replace_time_zone(zone.key, ambiguous=which, non_existent="null").dt.epoch("ms")
        for which in ("earliest", "latest")
    )
    if (skipped := is_local & early.is_null()).any():
        sheet.refuse(skipped, wall.dt.to_string("%F %T").alias("time"), f"never came in {zone.key}. Check --timezone.")
    newest_first = (clock.diff() < 0).sum() > (clock.diff() > 0).sum()
    order = pl.col("clock") * (-1 if newest_first else 1)
    repeated = series.with_columns(clock=clock, day=clock // _DAY, twice=early != late)
    # Rows may share a stamp, so only hourly data turns without a step back.
    turns = (order < order.shift()) | ((order == order.shift()) & (order.min() == order.max()))
    has_turned = turns.fill_null(False).cum_sum().over(*series.columns, "day", "twice") > 0
    is_late = repeated.select(has_turned != newest_first).to_series()
    return late.zip_with(is_late, early).zip_with(is_local, clock)
