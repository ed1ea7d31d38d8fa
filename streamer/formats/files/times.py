"""A file's time columns as epoch milliseconds."""

from zoneinfo import ZoneInfo

import polars as pl

from streamer.errors import StreamerError
from streamer.formats import vocabulary
from streamer.formats.files.dates import calendar_day, from_datetimes, parse_dates
from streamer.formats.files.sheet import Sheet, listed
from streamer.formats.scalars import MAX_TIME, NANOSECONDS, epoch_unit
from streamer.settings.inputs import InputSettings

CALENDAR_PARTS = ("year", "month", "day", "hour", "minute", "second")

_DAY = 86_400_000
_SPREADSHEET_1970 = 25_569
_SPREADSHEET_DAYS = (20_000, 60_000)
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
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

    numbers = [cells for cells in (first, *rest) if _is_numeric(cells)]
    texts = [cells.cast(pl.String) for cells in (first, *rest) if not _is_numeric(cells)]
    if _is_numeric(first) and (len(numbers) > 1 or vocabulary.plain(first.name) == "year"):
        year, month, day = (pl.lit(_whole(cells)) for cells in [*numbers, pl.Series([1]), pl.Series([1])][:3])
        times = pl.select(clock=calendar_day(year, month, day), is_local=True)
        numbers = numbers[3:]
    elif _is_numeric(first):
        times, numbers = _from_numbers(first, settings), []
    else:
        text = texts[0] if len(texts) == 1 else texts[0].str.strip_chars() + " " + texts[1].str.strip_chars()
        times, texts = parse_dates(text, settings.files.date_order), []
    for cells, scale in zip(numbers, (3_600_000, 60_000, 1000), strict=False):
        count = _as_float(cells)
        times = times.with_columns(
            pl.col("clock") + pl.when(count.is_between(0, 60)).then(count * scale).cast(pl.Int64)
        )
    for cells in texts[:1]:
        times = times.with_columns(pl.col("clock") + parse_dates("1970-01-01 " + cells, None)["clock"])
    return times


def _as_float(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars().str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False).fill_nan(None)


def _whole(cells: pl.Series) -> pl.Series:
    return _as_float(cells).cast(pl.Int64, strict=False)


def _is_numeric(cells: pl.Series) -> bool:
    some = cells.drop_nulls().head(50)
    return cells.dtype.is_numeric() or (cells.dtype == pl.String and 2 * _as_float(some).null_count() < len(some))


def _from_numbers(cells: pl.Series, settings: InputSettings) -> pl.DataFrame:
    whole = cells.cast(pl.Int64, strict=False)
    is_whole = not cells.dtype.is_float() and whole.null_count() == cells.null_count()
    numbers = whole if is_whole else _as_float(cells)
    size = abs(float(numbers.median() or 0))  # type: ignore[arg-type]
    if not settings.time_unit:
        # 20240131 is a date. As epoch seconds it would be in 1970.
        digits = len(str(int(min(size, 1e18))))
        if digits in _COMPACT and str(int(size))[:2] in ("19", "20"):
            text = (numbers.cast(pl.Int64, strict=False).cast(pl.String) + "01" * (digits == 6)).str.pad_end(14, "0")
            instants = text.str.to_datetime(_COMPACT[14], time_unit="ms", strict=False)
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
    if zone.key == "UTC" or not is_local.any():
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
