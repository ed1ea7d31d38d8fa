"""Which of a file's columns hold the time, the stream and the channels."""

import itertools
import re
from dataclasses import dataclass

import polars as pl

from streamer.errors import StreamerError
from streamer.formats import vocabulary
from streamer.formats.files.dates import looks_like_dates
from streamer.formats.files.sheet import Sheet, listed
from streamer.formats.files.times import CALENDAR_PARTS
from streamer.formats.scalars import is_instant
from streamer.settings.inputs import InputSettings

_ROW_NUMBERS = frozenset({"no", "nr", "row", "index", "idx", "record", "unnamed0", "column1", "scan", "sample", ""})
_MIDNIGHT = r"(?i)[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? ?AM)\s*(Z|[-+][\d:]+)?$"
_COMPACT_DATE = r"^(19|20)\d\d[01]\d[0-3]\d$"
_MOST_CANDIDATES = 12
_SAMPLE_ROWS = 20_000


@dataclass(frozen=True, slots=True)
class Roles:
    stream: list[str]
    values: list[str]
    name: str | None
    """In a long file, the column that names the channel of the one column of `values`."""


def find_time_columns(sheet: Sheet, settings: InputSettings) -> list[str]:
    if given := settings.files.time or [name for name in [settings.time] if name in sheet.columns]:
        return [sheet.column_named(name, "--time-column") for name in given if name]
    filled = [name for name in sheet.columns if sheet.frame[name].null_count() < len(sheet.frame)]
    filled = [name for name in filled if not vocabulary.is_of_other_event(name)]
    by_name = {vocabulary.plain(re.split(r"[(\[,]", name)[0]): name for name in reversed(filled)}
    dated = [name for name in filled if looks_like_dates(sheet.frame[name]) or _holds_compact_dates(sheet.frame[name])]
    clocks = [name for name in filled if _most_match(sheet.frame[name], r"^\s*\d{1,2}:\d\d")]
    epochs = [name for name in filled if _holds_epochs(sheet.frame[name])]
    timed = (name for name in filled if vocabulary.is_time(name) and _has_time_of_day(sheet.frame[name]))
    instants = {*dated, *epochs, *timed}
    named = _usual_time(by_name)
    if epochs and not (named and _has_time_of_day(sheet.frame[named])):
        named = epochs[0]
    rival = _usual_time({key: name for key, name in by_name.items() if name in instants})
    # Beside real dates that are no coarser, a `TS` of small numbers is a soil temperature.
    if named and rival and named not in {*instants, by_name.get("time")}:
        named = rival if sheet.frame[rival].n_unique() >= sheet.frame[named].n_unique() else named
    others = [name for name in dated if name != named]
    if named and named == by_name.get("time") and others and _lacks_date(sheet.frame[named]):
        date = vocabulary.find(others, vocabulary.TIME) or others[0]
        return [date] if _has_time_of_day(sheet.frame[date]) else [date, named]
    smaller: tuple[str, ...]
    if day := (named not in clocks and named) or vocabulary.find(dated, vocabulary.TIME) or next(iter(dated), None):
        days, smaller = [day], CALENDAR_PARTS[3:] if day in dated else ()
    elif "year" in by_name:
        days, smaller = [by_name["year"]], CALENDAR_PARTS[1:]
    elif day := next(filter(vocabulary.is_time, filled), None):
        days, smaller = [day], ()
    else:
        raise StreamerError(f"No column holds a date and time: {listed(sheet.columns)}. Name it with --time-column.")
    if _has_time_of_day(sheet.frame[days[0]]):
        return days
    days += [by_name[part] for part in itertools.takewhile(by_name.__contains__, smaller)]
    if skipped := [by_name[part] for part in smaller if part in by_name and by_name[part] not in days]:
        raise StreamerError(f"{listed(days + skipped)} do not make up a date. Name its columns with --time-column.")
    return days if by_name.get("hour") in days else days + [name for name in clocks if name not in days][:1]


def _usual_time(by_name: dict[str, str]) -> str | None:
    key = vocabulary.find(by_name, vocabulary.TIME)
    return by_name[key] if key else vocabulary.find(by_name.values(), vocabulary.TIME)


def _has_time_of_day(cells: pl.Series) -> bool:
    """Whether it holds whole instants: dates with their times, or epoch numbers. Exports pad dates with midnight."""
    if cells.dtype == pl.Datetime:
        return (cells.dt.truncate("1d") != cells).any()
    if _most_match(cells, _MIDNIGHT) and cells.str.contains(rf"{_MIDNIGHT}|^[^:]*$").all():
        return False
    return _most_match(cells.head(50).cast(pl.String), r"[^:]{6}\d:\d\d|^\d{9}")


def _lacks_date(cells: pl.Series) -> bool:
    """09.05.00 looks like a date, but in a `time` beside one it is a time of day."""
    return _most_match(cells, r"^\s*\d\d?\.\d\d\.\d\d\s*$") or not (looks_like_dates(cells) or _has_time_of_day(cells))


def _holds_epochs(cells: pl.Series) -> bool:
    """Whether a column such as `t` is a time, and no temperature."""
    if not vocabulary.is_named(cells.name, vocabulary.MAYBE_TIME) or looks_like_dates(cells):
        return False
    some = cells.drop_nulls().head(50)
    return 2 * sum(map(is_instant, some)) > len(some)


def _holds_compact_dates(cells: pl.Series) -> bool:
    return vocabulary.is_time(cells.name) and _most_match(cells.head(50).cast(pl.String), _COMPACT_DATE)


def _most_match(cells: pl.Series, pattern: str) -> bool:
    return cells.dtype == pl.String and 2 * (some := cells.drop_nulls().head(50)).str.contains(pattern).sum() > len(
        some
    )


def find_roles(
    sheet: Sheet, time: list[str], clock: pl.Series, numeric: dict[str, pl.Series], settings: InputSettings
) -> Roles:
    """`clock` is each row's time, and `numeric` has the values of the columns that hold numbers."""
    files = settings.files
    others = [name for name in sheet.columns if name not in time and sheet.frame[name].null_count() < len(clock)]
    stream = [sheet.column_named(name, "--stream-column") for name in files.stream]
    if not stream and settings.stream and all(name in others for name in settings.stream):
        stream = list(settings.stream)
    is_settled = bool(stream or files.stream_name)
    name = files.name and sheet.column_named(files.name, "--name-column")
    value = files.value and sheet.column_named(files.value, "--value-column")
    others = [column for column in others if column != name]
    found, pair = vocabulary.find_stream_and_pair([*others, *filter(None, [name])], stream, name, value)
    stream = list(found) if stream or not is_settled else []
    if (name or value) and not pair:
        raise StreamerError("A long file needs both its columns named. Give --name-column and --value-column.")

    measured = [column for column in numeric if column not in stream and _is_measurement(sheet, column, settings)]
    if pair and not (name or value) and not _is_long(sheet, pair, measured, clock, stream, numeric):
        pair = None
    if not is_settled:
        _refuse_fractional_ids(sheet, stream)
        key = [*stream, pair[0]] if pair else stream
        spare = [column for column in others if column not in key and not (pair and column in pair)]
        stream += _columns_that_part_streams(sheet, clock, key, spare, measured)
        stream = stream or _sole_id(sheet, spare, measured)
        key, channels = ([*stream, pair[0]], pair[1:]) if pair else (stream, measured)
        values = [numeric[column] for column in channels if column in numeric]
        labels = [column for column in spare if column not in (*stream, *measured) and not vocabulary.is_time(column)]
        for label in labels[:_MOST_CANDIDATES]:
            if _interleaves(sheet, clock, key, label, values):
                raise _which_stream([*stream, label])
        if repeats := _repeats(sheet, clock, key):
            sheet.notes.append(f"{repeats:,} rows have the stream and time of another.")
    if pair:
        if pair[1] not in numeric:
            raise StreamerError(f"The column {listed(pair[1:])} holds no numbers. Name another with --value-column.")
        return Roles(stream, [pair[1]], pair[0])
    return Roles(stream, _wanted(sheet, [column for column in measured if column not in stream], settings), None)


def _wanted(sheet: Sheet, measured: list[str], settings: InputSettings) -> list[str]:
    values = [column for column in measured if vocabulary.is_wanted(column, settings)]
    absent = [name for name in settings.channels if not any(vocabulary.matches(value, [name]) for value in measured)]
    if absent and not values:
        raise StreamerError(f"--channels names {listed(absent)}, but the columns of numbers are {listed(measured)}.")
    if not values:
        raise StreamerError("No column is left that holds numbers. Check --exclude, --separator and --decimal.")
    if absent:
        sheet.notes.append(f"Found no numbers for {listed(absent)}, which --channels names.")
    return values


def _is_measurement(sheet: Sheet, column: str, settings: InputSettings) -> bool:
    if column in settings.channels:
        return True
    name, cells = vocabulary.plain(column), sheet.frame[column]
    if _holds_epochs(cells):
        return False
    if name in _ROW_NUMBERS:
        counts = cells.cast(pl.Float64, strict=False)
        if column == "row" or (counts.n_unique() == len(counts) and (counts == counts.round()).all(ignore_nulls=False)):
            return False
    return (
        name not in CALENDAR_PARTS and cells.null_count() < len(cells) and vocabulary.is_measurement(column, settings)
    )


def _is_long(
    sheet: Sheet,
    pair: tuple[str, str],
    measured: list[str],
    clock: pl.Series,
    stream: list[str],
    numeric: dict[str, pl.Series],
) -> bool:
    """A wide file may have columns called `type` and `value` among others."""
    if pair[1] not in measured:
        return False
    return (
        measured == [pair[1]]
        or _repeats(sheet, clock, [*stream, pair[0]]) < _repeats(sheet, clock, stream) / 2
        or _interleaves(sheet, clock, stream, pair[0], [numeric[pair[1]]])
    )


def _repeats(sheet: Sheet, clock: pl.Series, key: list[str]) -> int:
    """How many rows have the time and the `key` of another."""
    rows = pl.DataFrame([clock.alias(""), *(sheet.frame[column] for column in key)])
    return len(clock) - rows.hash_rows().n_unique()


def _columns_that_part_streams(
    sheet: Sheet, clock: pl.Series, key: list[str], spare: list[str], measured: list[str]
) -> list[str]:
    """Where many rows share a time, the labels that tell them apart. Without those, streams would be merged."""
    if not spare or (repeats := _repeats(sheet, clock, key)) <= len(clock) / 10:
        return []
    labels = [
        column
        for column in spare
        if column not in measured
        and not vocabulary.is_time(column)
        and 1 < sheet.frame[column].n_unique() <= len(clock) / 2
    ][:_MOST_CANDIDATES]
    chosen: list[str] = []
    left = repeats
    while labels and left > repeats / 10:
        after = {column: _repeats(sheet, clock, [*key, *chosen, column]) for column in labels}
        best = min(labels, key=lambda column: (after[column], not vocabulary.is_id(column)))
        if after[best] > 0.9 * left:
            break
        chosen.append(best)
        labels.remove(best)
        left = after[best]
    if left <= repeats / 10:
        return sorted(chosen, key=sheet.columns.index)

    # A column of whole numbers that does it may number the machines, or the samples within a second.
    at_once = len(clock) / (len(clock) - repeats)
    for column in [column for column in spare if column in measured]:
        if sheet.frame[column].n_unique() <= 2 * at_once and _repeats(sheet, clock, [*key, column]) <= repeats / 10:
            chosen = [column]
    if chosen:
        raise _which_stream(chosen)
    return []


def _sole_id(sheet: Sheet, spare: list[str], measured: list[str]) -> list[str]:
    """The most varied of the columns like `turbine_id` or `room`, unless it numbers the rows."""
    named = [column for column in spare if vocabulary.may_name_source(column) or vocabulary.names_place(column)]
    sizes = {column: sheet.frame[column].n_unique() for column in named if column not in measured}
    ids = [name for name, size in sizes.items() if size <= len(sheet.frame) / 2 and not sheet.frame[name].has_nulls()]
    return [max(reversed(ids), key=lambda column: sizes[column])] if ids else []


def _refuse_fractional_ids(sheet: Sheet, stream: list[str]) -> None:
    """A column called `sensor` or `stream` may be what was measured."""
    for column in stream:
        cells = sheet.frame[column].drop_nulls().head(_SAMPLE_ROWS).cast(pl.String)
        if cells.str.contains(r"^\s*-?\d+([.,]\d+)?\s*$").all() and cells.str.contains(r"[.,]0*[1-9]").any():
            raise StreamerError(
                f"The column {listed([column])} is named like an id, but holds fractions. If it names the stream, "
                "give --stream-column. If it is measured, name it in --channels, and give --stream-name."
            )


def _interleaves(sheet: Sheet, clock: pl.Series, key: list[str], label: str, values: list[pl.Series]) -> bool:
    """Whether `label` tells apart series that the `key` merges.

    Sensors that never report at the same instant show as a label that keeps changing, and the values with it.
    """
    order = clock.arg_sort().head(_SAMPLE_ROWS)
    rows = sheet.frame.select(*key, label)[order]
    if not values or not 1 < rows[label].n_unique() <= len(rows) / 10:
        return False
    groups = pl.DataFrame({"merged": rows.with_columns(pl.lit(0).alias(label)).hash_rows(), "parted": rows.hash_rows()})
    if groups.select((pl.col("parted") != pl.col("parted").shift()).over("merged").sum()).item() < len(rows) / 4:
        return False
    change = pl.all().diff().abs()
    within, across = (change.over(pl.lit(groups[name])).mean() for name in ("parted", "merged"))
    ratios = pl.DataFrame([column.gather(order) for column in values[:_MOST_CANDIDATES]]).select(within / across)
    return bool((ratios.transpose().to_series().drop_nans() < 0.5).sum() >= ratios.width / 2)


def _which_stream(columns: list[str]) -> StreamerError:
    return StreamerError(
        f"It seems to hold several streams, which {listed(columns)} may tell apart. Name the stream's columns with "
        "--stream-column, or take all as one with --stream-name. If that is a part of the time, give --time-column."
    )
