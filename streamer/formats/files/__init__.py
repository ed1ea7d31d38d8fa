"""Files and data frames to readings: the one reader behind every command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamer.errors import StreamerError
from streamer.forecasting.columns import NOWHERE, Readings
from streamer.formats import vocabulary
from streamer.formats.files.numbers import read_numbers
from streamer.formats.files.roles import Roles, find_roles, find_time_columns
from streamer.formats.files.sheet import Sheet, listed
from streamer.formats.files.sources import open_sheet
from streamer.formats.files.times import localise, read_times
from streamer.formats.scalars import MAX_NAME, join_names
from streamer.settings import Settings

DEFAULT_STREAM = "sensor"
"""The stream of a file that names none. It is not the file's name, so that a history file matches its sequel."""


@dataclass(frozen=True, slots=True)
class Table:
    readings: Readings
    description: str
    """Which columns were taken as what, and anything that was left out."""


def read_file(source: Any, settings: Settings) -> Table:
    """Read a path, or a polars or pandas data frame. Raises StreamerError rather than guess at what is ambiguous."""
    try:
        return _read(open_sheet(source, settings.input.files), settings)
    except (StreamerError, OSError, EOFError, pl.exceptions.PolarsError) as error:
        name = source if isinstance(source, str | Path) else "The data frame"
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        remedy = "" if isinstance(error, StreamerError) else ". Check the file, or export it again."
        raise StreamerError(f"{name}: {cause}{remedy}") from None


def _read(sheet: Sheet, settings: Settings) -> Table:
    given = settings.input
    time_columns = find_time_columns(sheet, given)
    sheet, times = read_times(sheet, time_columns, given)
    numbers = read_numbers(sheet, [name for name in sheet.columns if name not in time_columns], given)
    roles = find_roles(
        sheet, time_columns, times["clock"], {name: read.values for name, read in numbers.items()}, given
    )
    streams, stream = _streams(sheet, roles, given.files.stream_name)
    series = stream.to_frame().with_columns(sheet.frame[roles.name].alias("name") if roles.name else [])
    time = localise(sheet, times, series, settings.forecast.timezone)

    if roles.name:
        readings = _from_long(sheet, roles, streams, stream, time, numbers[roles.values[0]].values, settings)
    else:
        values = pl.DataFrame([numbers[name].values for name in roles.values]).to_numpy(order="c")
        readings = Readings.from_table(streams, stream.to_numpy(), time.to_numpy(), roles.values, values)
    if not (counts := np.diff(readings.starts)).all():
        readings = readings[counts > 0]
        sheet.notes.append(f"Left out {len(counts) - len(readings):,} rows with no value.")
    if not len(readings):
        raise StreamerError("No row holds a value. Check --channels and --exclude.")
    if not given.files.as_arrived and (np.diff(readings.time) < 0).any():
        readings = readings[np.argsort(readings.time, kind="stable")]
    notes = [*sheet.notes, *(note for name in roles.values if (note := numbers[name].note))]
    return Table(readings, " ".join([_describe(readings, roles, sheet, time_columns), *notes]))


def _streams(sheet: Sheet, roles: Roles, only_name: str | None) -> tuple[list[str], pl.Series]:
    """The streams' names, and each row's place among them."""
    if not roles.stream:
        return [only_name or DEFAULT_STREAM], pl.zeros(len(sheet.frame), pl.Int64, eager=True).alias("stream")
    ids = pl.DataFrame([sheet.names(column, "--stream-column") for column in roles.stream])
    distinct = ids.unique(maintain_order=True)
    codes = distinct.with_columns(pl.int_range(pl.len()).alias(""))
    names = list(map(join_names, distinct.iter_rows()))
    if max(map(len, names)) > MAX_NAME:
        raise StreamerError(f"A stream's name is over {MAX_NAME} characters long. Check --stream-column.")
    return names, ids.join(codes, on=roles.stream, how="left", maintain_order="left")[""].alias("stream")


def _from_long(
    sheet: Sheet,
    roles: Roles,
    streams: list[str],
    stream: pl.Series,
    time: pl.Series,
    value: pl.Series,
    settings: Settings,
) -> Readings:
    """Rows of one stream and time become one reading, or several where a channel repeats."""
    assert roles.name
    names = sheet.names(roles.name, "--name-column")
    channels = [name for name in names.unique(maintain_order=True) if vocabulary.is_wanted(name, settings.input)]
    channel = names.cast(pl.Enum(channels), strict=False).to_physical().cast(pl.Int64)
    groups = (
        pl.DataFrame({"stream": stream, "time": time, "channel": channel, "value": value})
        .drop_nulls()
        .with_columns(repeat=pl.int_range(pl.len()).over("stream", "time", "channel"))
        .group_by("stream", "time", "repeat", maintain_order=True)
        .agg("channel", "value", count=pl.len().cast(pl.Int64))
    )
    codes, times = (groups[name].to_numpy(writable=True) for name in ("stream", "time"))
    channel_codes, values = (groups[name].explode().to_numpy(writable=True) for name in ("channel", "value"))
    starts = np.concatenate([[0], groups["count"].to_numpy().cumsum()])
    nowhere = np.full(len(groups), NOWHERE)
    return Readings(streams, channels, codes, times, starts, channel_codes, values, nowhere, nowhere, times)


def _describe(readings: Readings, roles: Roles, sheet: Sheet, time_columns: list[str]) -> str:
    first, last = (
        np.datetime_as_string(np.datetime64(int(pick(readings.time)), "ms"), "s") for pick in (np.min, np.max)
    )
    count = len(readings.streams)
    stream = f"{listed(roles.stream)} ({count:,})" if roles.stream else f"none, so all are {listed(readings.streams)}"
    channels = listed(readings.channels) + (f", named by {listed([roles.name])}" if roles.name else "")
    taken = {*roles.stream, *time_columns, *roles.values, roles.name}
    ignored = [name for name in sheet.columns if name not in taken]
    return (
        f"{len(readings):,} readings. Stream: {stream}. Time: {listed(time_columns)} ({first}Z to {last}Z). "
        f"Channels: {channels}." + (f" Ignored: {listed(ignored)}." if ignored else "")
    )
