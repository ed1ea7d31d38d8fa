"""The file commands and the Python interface."""

import time
from pathlib import Path

import polars as pl

from streamer import Forecaster
from testbed.bench.rig import Rig, Shape, await_forecasts
from testbed.daemon import run_command

_MILLION = 1_000_000


def files(rig: Rig) -> None:
    """`streamer forecast --no-train` from CSV to CSV, `streamer replay`, and the daemon on the same readings."""
    for count in (10 * _MILLION, _MILLION // 10, _MILLION):
        path = _write(rig.folder / "readings.csv", count)
        seconds = _time_command("forecast", path, "--no-train", "--output", rig.folder / "forecasts.csv")
        print(f"streamer forecast, {count:,} readings: {seconds:.1f} s")
    with rig.topic(8) as source, rig.topic(8) as sink:
        seconds = _time_command(
            "replay", path, "--topic", source, "--set", f"kafka.bootstrap_servers={rig.topics.address}"
        )
        print(f"streamer replay, {_MILLION:,} readings: {seconds:.1f} s")
        began = time.monotonic()
        with rig.streamer(source, sink) as daemon:
            await_forecasts(daemon, _MILLION)
        print(f"streamer run, the same readings: {time.monotonic() - began:.1f} s")


def python(_: Rig) -> None:
    """`Forecaster`, on a data frame and a reading at a time."""
    frame, forecaster = _frame(0, _MILLION), Forecaster()
    forecaster.forecast(_frame(0, 10))
    began = time.monotonic()
    Forecaster().forecast(frame)
    print(f"Forecaster.forecast: {_MILLION / (time.monotonic() - began):,.0f} readings a second")
    began = time.monotonic()
    for turn in range(2000):
        forecaster.update("pump", 1_800_000_000 + turn, {"a": turn % 7, "b": turn % 11, "c": turn % 13})
    print(f"Forecaster.update: {(time.monotonic() - began) / 2:.2f} ms a reading")


def _frame(first: int, count: int) -> pl.DataFrame:
    readings = Shape().readings(first, count)
    values = dict(zip(readings.channels, readings.value.reshape(count, -1).T, strict=True))
    times = pl.Series(readings.time).cast(pl.Datetime("ms"))
    return pl.DataFrame({"stream": pl.Series(readings.streams).gather(readings.stream), "timestamp": times, **values})


def _write(path: Path, count: int) -> Path:
    with path.open("wb") as file:
        for first in range(0, count, _MILLION):
            _frame(first, min(count, _MILLION)).write_csv(file, include_header=first == 0)
    return path


def _time_command(*arguments: object) -> float:
    began = time.monotonic()
    result = run_command(*arguments, timeout=1800)
    if result.returncode:
        raise ChildProcessError(result.stderr)
    return time.monotonic() - began
