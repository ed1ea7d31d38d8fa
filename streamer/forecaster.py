"""The daemon's engine, for programs."""

import contextlib
import dataclasses
import logging
import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
import polars as pl
import torch

from streamer.errors import StreamerError
from streamer.forecasting.columns import Forecasts, Outcome, Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.formats import vocabulary
from streamer.formats.files import read_file
from streamer.formats.files.output import forecast_frame
from streamer.formats.files.sources import is_pandas
from streamer.formats.refusals import Refused, describe_losses, engine_refusals
from streamer.formats.scalars import Clock, to_number
from streamer.settings import Settings
from streamer.settings.loading import build_settings

if TYPE_CHECKING:
    from streamer.training.round import Report

_LOG = logging.getLogger(__name__)
_BATCH_FORECASTS = 100_000
_SIGNATURE = b"streamer forecaster 1\n"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Forecast(msgspec.Struct, frozen=True):
    """One channel's outlook after a reading. Each list has an item for each step of the horizon."""

    targets: list[datetime]
    forecast: list[float]
    lower: list[float]
    upper: list[float]
    anomaly: float | None
    warm: bool


class _Saved(msgspec.Struct):
    settings: dict[str, Any]
    model: bytes
    streams: list[str]
    rows: list[bytes]


class Forecaster:
    """Holds the state of any number of streams, and forecasts after each reading. Not thread-safe.

    >>> forecaster = Forecaster(horizon=12)
    >>> forecaster.prime(history)
    >>> forecaster.update("pump-7", "2027-01-15T08:00:00Z", {"temperature": 21.4})["temperature"].forecast

    Where a method takes `data`, that is a polars or pandas data frame or the path of a file, read as the commands read
    files. `settings` has the dotted keys of `streamer.yaml`, such as `{"forecast.timezone": "Europe/Berlin"}`.
    """

    def __init__(
        self,
        horizon: int | None = None,
        coverage: float | None = None,
        settings: Mapping[str, Any] | Settings | None = None,
    ) -> None:
        given = {"forecast.horizon": horizon, "forecast.coverage": coverage}
        values = {key: value for key, value in given.items() if value is not None}
        if isinstance(settings, Settings):
            self.settings = build_settings(values, settings.model_dump()) if values else settings
        else:
            self.settings = build_settings({**(settings or {}), **values})
        self._engine = Engine(Model.starter(), self.settings.forecast, self.settings.limits)
        self._clock = Clock(self.settings.input, self.settings.forecast.timezone)

    @property
    def model(self) -> str:
        """The id of the model in use."""
        return self._engine.model.id

    def update(
        self, stream: str, time: datetime | np.datetime64 | float | str, values: Mapping[str, Any]
    ) -> dict[str, Forecast]:
        """Take one reading and return each channel's forecast; none for a duplicate.

        `time` is a datetime, an epoch number or ISO 8601. Raises StreamerError for a reading that the daemon would
        send to the dead letters, such as a late one.
        """
        moment: Any = time.astype("datetime64[ms]") if isinstance(time, np.datetime64) else time
        try:
            stamp = self._clock.read(_native(moment))
        except Refused as refused:
            raise StreamerError(refused.args[1]) from None
        given = self.settings.input
        wanted = {str(name): value for name, value in values.items() if vocabulary.is_wanted(str(name), given)}
        numbers = [to_number(_native(value)) for value in wanted.values()]
        numbers = [np.nan if number in given.missing else number for number in numbers]
        # A table would leave out the missing values, whose series still get a forecast.
        named = Readings.from_table([str(stream)], [0], [stamp], list(wanted), np.zeros(len(wanted)))
        forecasts = self._take(dataclasses.replace(named, value=np.array(numbers, float)))
        if forecasts.outcome[0] == Outcome.FORECAST:
            return _by_channel(forecasts)
        if refusals := engine_refusals(forecasts):
            raise StreamerError(refusals[0].detail)
        return {}

    def forecast(self, data: Any) -> Any:
        """Take the readings in time order. Returns a row for each reading taken, channel and step.

        The columns are `stream`, `timestamp`, `channel`, `step`, `target`, `forecast`, `lower`, `upper`, `anomaly` and
        `warm`. The frame is pandas' if `data` was, and otherwise polars'.
        """
        frame = pl.concat(map(forecast_frame, _warning_of_losses(self.batches(data))))
        return _to_pandas(frame) if is_pandas(data) else frame

    def batches(self, data: Any, progress: Callable[[int, int], None] | None = None) -> Iterator[Forecasts]:
        """As `forecast`, but in the engine's own columns and in pieces of bounded size, made as they are asked for."""
        readings = self._read(data)
        size = max(1, _BATCH_FORECASTS * len(readings) // (len(readings.value) * self.settings.forecast.horizon))
        for first in range(0, len(readings), size):
            yield self._take(readings[first : first + size])
            if progress:
                progress(min(first + size, len(readings)), len(readings))

    def prime(self, data: Any, progress: Callable[[int, int], None] | None = None) -> None:
        """Take the readings as history: they build up the streams' state, and nothing is returned."""
        for _ in _warning_of_losses(self.batches(data, progress)):
            pass

    def train(self, data: Any, progress: Callable[[int, int], None] | None = None) -> "Report":
        """Fine-tune the model as the daemon's trainer does, and use the result only if it is shown to be better.

        It changes no stream's state, so follow it with `prime`. The report has the `verdict` and its `reason`.
        """
        from streamer.training.round import train_round
        from streamer.training.sample import Sample

        sample = Sample(self.settings.training)
        sample.add(self._read(data))
        with _one_thread():
            result = train_round(sample.readings(), self._engine.model, self.settings, progress=progress)
        if result.promoted and result.candidate:
            self._engine.use(result.candidate)
        return result.report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, the model and every stream's state to one file, all or nothing."""
        self._engine.touch_all()
        streams = self._engine.take_changes()[0]
        sections = {"input": {"schema_registry": True}, "kafka": True, "redis": True, "http": True, "monitoring": True}
        settings = self.settings.model_dump(mode="json", exclude=sections, exclude_defaults=True)  # type: ignore[arg-type]
        rows = [row or b"" for row in self._engine.dump(streams)]
        content = msgspec.msgpack.encode(_Saved(settings, self._engine.model.to_bytes(), streams, rows))
        draft = Path(f"{os.fspath(path)}.{os.getpid()}.part")
        try:
            draft.write_bytes(_SIGNATURE + zlib.crc32(content).to_bytes(4) + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A forecaster that goes on exactly where the saved one stopped."""
        data = Path(path).read_bytes()
        if not data.startswith(_SIGNATURE):
            raise StreamerError(f"{path} was not written by Forecaster.save in this version of streamer. Prime anew.")
        checksum, content = data[len(_SIGNATURE) :][:4], data[len(_SIGNATURE) + 4 :]
        if zlib.crc32(content).to_bytes(4) != checksum:
            raise StreamerError(f"{path} is damaged. Restore it from a copy, or prime anew.")
        saved = msgspec.msgpack.decode(content, type=_Saved)
        forecaster = cls(settings=build_settings({}, saved.settings))
        forecaster._engine.use(Model.from_bytes(saved.model))
        if forecaster._engine.load(saved.streams, saved.rows):
            raise StreamerError(f"{path} holds state that this version of streamer cannot read. Prime anew.")
        return forecaster

    def _take(self, readings: Readings) -> Forecasts:
        with _one_thread():
            return self._engine.forecast(readings)

    def _read(self, data: Any) -> Readings:
        if isinstance(data, Readings):
            return data
        table = read_file(data, self.settings)
        _LOG.info("%s", table.description)
        return table.readings


def _native(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _warning_of_losses(batches: Iterator[Forecasts]) -> Iterator[Forecasts]:
    counts = np.zeros(len(Outcome), np.int64)
    for forecasts in batches:
        counts += np.bincount(forecasts.outcome, minlength=len(Outcome))
        yield forecasts
    for loss in describe_losses(counts):
        _LOG.warning("%s", loss)


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """The network is too small to gain from more, and on a busy machine they spin for far longer than they work."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def _by_channel(forecasts: Forecasts) -> dict[str, Forecast]:
    readings, warm = forecasts.readings, bool(forecasts.warm[0])
    columns = (
        readings.channel,
        forecasts.targets,
        forecasts.forecast,
        forecasts.lower,
        forecasts.upper,
        forecasts.anomaly,
    )
    return {
        readings.channels[channel]: Forecast(
            [_EPOCH + timedelta(milliseconds=target) for target in targets],
            forecast,
            lower,
            upper,
            None if math.isnan(anomaly) else anomaly,
            warm,
        )
        for channel, targets, forecast, lower, upper, anomaly in zip(
            *(column.tolist() for column in columns), strict=True
        )
        if not math.isnan(forecast[0])
    }


def _to_pandas(frame: pl.DataFrame) -> Any:
    """Column by column, since `to_pandas` needs pyarrow."""
    import pandas as pd

    converted = pd.DataFrame({column.name: column.to_numpy() for column in frame})
    return converted.assign(**{name: converted[name].dt.tz_localize("UTC") for name in ("timestamp", "target")})
