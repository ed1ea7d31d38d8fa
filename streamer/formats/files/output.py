"""Forecasts as a table: a row for each reading, channel and step."""

import io
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, Self

import numpy as np
import polars as pl

from streamer.forecasting.columns import Forecasts, Ints, Outcome

_HEADER = b"stream,timestamp,channel,step,target,forecast,lower,upper\n"

_FORMULA = r"^(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])"


def forecast_frame(forecasts: Forecasts) -> pl.DataFrame:
    """The columns of the CSV, then `anomaly` and `warm`. Times are UTC datetimes."""
    readings = forecasts.readings
    values, owners, frame = _rows(forecasts, _strings(readings.streams), _strings(readings.channels))
    return frame.with_columns(
        pl.col("timestamp", "target").cast(pl.Datetime("ms", "UTC")),
        anomaly=pl.Series(forecasts.anomaly[values], nan_to_null=True),
        warm=forecasts.warm[owners],
    )


class CsvWriter:
    """Writes the forecasts of one file's readings, each batch in a thread while the next is being made."""

    def __init__(self, out: IO[bytes], streams: Iterable[str], channels: Iterable[str]) -> None:
        self._out = out
        self._streams, self._channels = _inert(_strings(streams)), _inert(_strings(channels))
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[Any] = self._thread.submit(out.write, _HEADER)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self._writing.result()
        self._out.flush()

    def write(self, forecasts: Forecasts) -> None:
        self._writing.result()
        self._writing = self._thread.submit(self._write, forecasts)

    def _write(self, forecasts: Forecasts) -> None:
        frame = _rows(forecasts, self._streams, self._channels)[2]
        frame = frame.with_columns(_iso(frame["timestamp"]), _iso(frame["target"]))
        text = io.BytesIO()
        frame.write_csv(text, include_header=False)
        self._out.write(text.getbuffer())


def _rows(forecasts: Forecasts, streams: pl.Series, channels: pl.Series) -> tuple[Ints, Ints, pl.DataFrame]:
    """Each row's value and reading, and the rows."""
    readings, horizon = forecasts.readings, forecasts.forecast.shape[1]
    owners = readings.owners()
    given = np.flatnonzero((forecasts.outcome[owners] == Outcome.FORECAST) & ~np.isnan(forecasts.forecast[:, 0]))
    values = np.repeat(given, horizon)
    owners = owners[values]
    columns = {
        "stream": streams.gather(readings.stream[owners]),
        "timestamp": readings.time[owners],
        "channel": channels.gather(readings.channel[values]),
        "step": np.tile(np.arange(1, horizon + 1), len(given)),
        "target": forecasts.targets[given].ravel(),
        "forecast": forecasts.forecast[given].ravel(),
        "lower": forecasts.lower[given].ravel(),
        "upper": forecasts.upper[given].ravel(),
    }
    return values, owners, pl.DataFrame(columns)


def _strings(names: Iterable[str]) -> pl.Series:
    return pl.Series(list(names), dtype=pl.String)


def _inert(names: pl.Series) -> pl.Series:
    """A spreadsheet shows text after an apostrophe as it is, instead of running it."""
    return names.str.replace(_FORMULA, "'${1}")


def _iso(times: pl.Series) -> pl.Series:
    """Spelling a time is slow, and a batch repeats most of them."""
    distinct = times.unique()
    return times.replace_strict(distinct, distinct.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))
