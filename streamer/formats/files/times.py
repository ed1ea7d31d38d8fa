"""A file's time columns as epoch milliseconds."""

from zoneinfo import ZoneInfo

import polars as pl

from streamer.errors import StreamerError
from streamer.formats import vocabulary
from streamer.formats.files.dates import from_datetimes, parse_dates
from streamer.formats.files.sheet import Sheet, listed
from streamer.formats.scalars import MAX_TIME, NANOSECONDS, epoch_unit
from streamer.settings.inputs import InputSettings

CALENDAR_PARTS = ("year", "month", "day", "hour", "minute", "second")

_DAY = 86_400_000
_SPREADSHEET_1970 = 25_569
_SPREADSHEET_DAYS = (20_000, 60_000)
_COMPACT_DIGITS = (6, 8, 10, 12, 14)
_ELAPSED = {"ms": 1, "millis": 1, "us": 1e-3, "ns": 1e-6, "min": 60_000, "minutes": 60_000, "h": 3_600_000}
_ELAPSED |= {"milliseconds": 1, "s": 1000, "sec": 1000, "seconds": 1000, "hours": 3_600_000, "days": _DAY}
_SUMMARY = r"(?i)^\s*((grand |sub)?totals?|sum(me)?|average|avg|mean|min(imum)?|max(imum)?)\b"


def read_times(sheet: Sheet, columns: list[str], settings: InputSettings) -> tuple[Sheet, pl.DataFrame]:
    """The rows that are readings, and their times as `dates` describes them."""
    times = _parse(sheet, columns, settings)
    timeless = (times["clock"].abs() >= MAX_TIME).fill_null(True)
    if not timeless.any():
        return sheet, times
    rest = sheet.filter(timeless)
    if (lost := _holds_data(rest, columns)).any() or timeless.all():
        cells = rest.frame.select(pl.concat_str(columns, separator=" ", ignore_nulls=True).alias(" ".join(columns)))
        complaint = "is not a time. Mend the row, or give --time-column, --date-order, --time-format or --time-unit."
        rest.refuse(lost if lost.any() else ~lost, cells.to_series(), complaint)
    if skipped := rest.frame.select(pl.any_horizontal(pl.all().cast(pl.String).str.contains(r"\S")).sum()).item():
        sheet.notes.append(f"Skipped {skipped:,} rows of units, totals or remarks.")
    return sheet.filter(~timeless), times.filter(~timeless)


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
    if not rest and first.dtype in (pl.Date, pl.Datetime):
        return from_datetimes(first)
    if pattern and pattern != "excel":
        text = sheet.frame.select(pl.concat_str(columns, separator=" ")).to_series().str.strip_chars()
        return from_datetimes(text.str.to_datetime(pattern.replace(".%f", "%.f"), time_unit="ms", strict=False))

    if vocabulary.plain(first.name) == "year" or (len(rest) > 1 and _is_numeric(first)):
        parts = [pl.lit(_as_text(cells)) for cells in (first, *rest[:2])] + [pl.lit("1")] * 2
        times, rest = parse_dates(pl.select(pl.concat_str(parts[:3], separator="-")).to_series(), "ymd"), rest[2:]
    elif _is_numeric(first):
        times = _from_numbers(first, settings)
    else:
        times = parse_dates(first.cast(pl.String), settings.files.date_order)
    for cells, scale in zip(rest, (3_600_000, 60_000, 1000), strict=False):
        if _is_numeric(cells):
            count = _as_float(cells)
            times = times.with_columns(
                pl.col("clock") + pl.when(count.is_between(0, 60)).then(count * scale).cast(pl.Int64)
            )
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


def _from_numbers(cells: pl.Series, settings: InputSettings) -> pl.DataFrame:
    whole = cells.cast(pl.Int64, strict=False)
    is_whole = not cells.dtype.is_float() and whole.null_count() == cells.null_count()
    numbers = whole if is_whole else _as_float(cells)
    size = abs(float(numbers.median() or 0))  # type: ignore[arg-type]
    if not settings.time_unit:
        if size < 1e11 and (step := _ELAPSED.get("".join(vocabulary.words(cells.name)[-1:]))):
            return pl.select(
                clock=(numbers.cast(pl.Float64) * step).round().cast(pl.Int64, strict=False), is_local=False
            )
        # 20240131 is a date. As epoch seconds it would be in 1970.
        digits = len(str(int(min(size, 1e18))))
        if digits in _COMPACT_DIGITS and str(int(size))[:2] in ("19", "20"):
            text = (numbers.cast(pl.Int64, strict=False).cast(pl.String) + "01" * (digits == 6)).str.pad_end(14, "0")
            instants = text.str.to_datetime("%Y%m%d%H%M%S", time_unit="ms", strict=False)
            if instants.null_count() == numbers.null_count():
                return from_datetimes(instants)
        may_be_days = numbers.drop_nulls().is_between(*_SPREADSHEET_DAYS).all()
        if settings.time_format == "excel" or (may_be_days and "date" in cells.name.lower()):
            # Days written with a few decimals miss the second by some milliseconds.
            seconds = ((numbers - _SPREADSHEET_1970) * (_DAY / 1000)).round()
            return pl.select(clock=seconds.cast(pl.Int64, strict=False) * 1000, is_local=True)
        if may_be_days:
            raise StreamerError(
                f"The column {listed([cells.name])} may count seconds, or days as spreadsheets do. "
                "Give --time-unit s or --time-format excel."
            )
    scale = NANOSECONDS[settings.time_unit or epoch_unit(size)]
    if is_whole and scale <= 10**6:
        clock = numbers // (10**6 // scale)
    else:
        clock = (numbers.cast(pl.Float64) * (scale / 10**3)).round().cast(pl.Int64, strict=False) // 10**3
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
    early, late = (
        wall.dt.replace_time_zone(zone.key, ambiguous=which, non_existent="null").dt.epoch("ms")
        for which in ("earliest", "latest")
    )
    if (skipped := is_local & early.is_null()).any():
        sheet.refuse(skipped, wall.dt.to_string("%F %T").alias("time"), f"never came in {zone.key}. Check --timezone.")
    newest_first = (clock.diff() < 0).sum() > (clock.diff() > 0).sum()
    order = pl.col("clock") * (-1 if newest_first else 1)
    repeated = series.with_columns(clock=clock, day=clock // _DAY, twice=early != late)
    has_turned = (order <= order.shift()).fill_null(False).cum_sum().over(*series.columns, "day", "twice") > 0
    is_late = repeated.select(has_turned != newest_first).to_series()
    return late.zip_with(is_late, early).zip_with(is_local, clock)
