"""Forecasts and readings as Kafka keys and JSON values. `messages.py` defines what is written."""

import functools

import numpy as np

from streamer.forecasting.columns import NOWHERE, Forecasts, Ints, Outcome, Readings
from streamer.formats.templates import FLOAT, INTEGER, SKIP_INTEGER, STRING, fill, quoted

Messages = tuple[list[bytes], list[bytes]]
"""Keys and values."""


def encode_forecasts(forecasts: Forecasts, partition: int | Ints, topic: str | None = None) -> Messages:
    """A message for each reading whose outcome is FORECAST, in order.

    `partition` is the readings' own, one for all or one each. Give `topic` where there are several inputs.
    """
    readings, horizon = forecasts.readings, forecasts.forecast.shape[1]
    taken = forecasts.outcome == Outcome.FORECAST
    counts = readings.starts[1:] - readings.starts[:-1]
    given = ~np.isnan(forecasts.forecast[:, 0])
    rows: slice | np.ndarray = slice(None)
    values: slice | np.ndarray = slice(None)
    if not (taken.all() and given.all()):
        rows, values = taken, given & np.repeat(taken, counts)
        counts = np.bincount(readings.owners()[values], minlength=len(readings))[rows]

    targets = forecasts.targets[forecasts.pacer[rows]]
    bands = [band[values] for band in (forecasts.forecast, forecasts.lower, forecasts.upper)]
    index, partitions = readings.index[rows], np.full(len(readings), partition)[rows]
    integers = [
        readings.time[rows],
        targets[:, 0],
        *[targets] * (horizon > 1),
        partitions,
        readings.offset[rows],
        index,
    ]
    floats = [*(band[:, 0] for band in bands), forecasts.anomaly[values], *bands * (horizon > 1)]
    streams = _names(readings, rows)
    return list(map(str.encode, streams)), fill(
        _forecast_heads(forecasts.model, topic, horizon),
        forecasts.warm[rows] + 2 * (index != NOWHERE),
        [f"{quoted(name)}:{_channel_forecast(horizon)}" for name in readings.channels],
        readings.channel[values],
        counts,
        "}}",
        streams,
        np.column_stack(integers),
        np.column_stack(floats),
    )


def encode_readings(readings: Readings) -> Messages:
    """Each reading as the flat JSON that needs no settings."""
    streams = _names(readings, slice(None))
    head = f'{{"stream":{STRING},"timestamp":{INTEGER}'
    counts = readings.starts[1:] - readings.starts[:-1]
    entries = [f"{quoted(name)}:{FLOAT}" for name in readings.channels]
    has_values = np.minimum(counts, 1)
    return list(map(str.encode, streams)), fill(
        [head, f"{head},"], has_values, entries, readings.channel, counts, "}", streams, readings.time, readings.value
    )


def warm_up() -> None:
    """Compile or load the kernel now, rather than at the first forecast."""
    encode_readings(Readings.from_table(["stream"], [0], [0], ["channel"], [[0.0]]))


def _names(readings: Readings, rows: slice | np.ndarray) -> list[str]:
    return list(map(readings.streams.__getitem__, readings.stream[rows].tolist()))


def _array(blank: str, length: int) -> str:
    return f"[{','.join(blank * length)}]"


@functools.lru_cache(256)
def _forecast_heads(model: str, topic: str | None, horizon: int) -> list[str]:
    """Cold, warm, cold with an index, warm with an index."""
    targets = f'"targets":{_array(INTEGER, horizon)},' if horizon > 1 else ""
    source = f'"topic":{quoted(topic)},' if topic else ""
    return [
        f'{{"stream":{STRING},"timestamp":{INTEGER},"target":{INTEGER},{targets}"model":{quoted(model)},"warm":{warm},'
        f'{source}"partition":{INTEGER},"offset":{INTEGER},{index}"channels":{{'
        for index in (SKIP_INTEGER, f'"index":{INTEGER},')
        for warm in ("false", "true")
    ]


@functools.cache
def _channel_forecast(horizon: int) -> str:
    steps = _array(FLOAT, horizon)
    path = f',"path":{{"forecast":{steps},"lower":{steps},"upper":{steps}}}' if horizon > 1 else ""
    return f'{{"forecast":{FLOAT},"lower":{FLOAT},"upper":{FLOAT},"anomaly":{FLOAT}{path}}}'
