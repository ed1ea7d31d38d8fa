"""The engine. Serving, priming, recovery, file runs, backtests and training all go through it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streamer.forecasting import rows
from streamer.forecasting.columns import Forecasts, Ints, Readings
from streamer.forecasting.model import Model
from streamer.forecasting.stages import Chunk, Stages
from streamer.forecasting.state import NONE, PARTITION, WARM_AFTER
from streamer.forecasting.table import Table
from streamer.settings.learning import ForecastSettings
from streamer.settings.limits import LimitSettings

_PRIMED_AT_ONCE = 65536
_MOST_EXPIRED_A_CALL = 5000


class Engine:
    """The state of a set of streams, such as one partition's. Not thread-safe."""

    def __init__(self, model: Model, settings: ForecastSettings | None = None, limits: LimitSettings | None = None):
        self.settings = settings or ForecastSettings()
        self._stages = Stages(model, self.settings, limits or LimitSettings())
        self._table = Table()
        self.use(model)

    @property
    def model(self) -> Model:
        return self._stages.model

    def use(self, model: Model) -> None:
        """Serve with `model` from now on. Each series is re-primed when its next value comes."""
        self._stages.model = model
        self._table.widen(math.prod(model.network.state_shape))

    def forecast(self, readings: Readings) -> Forecasts:
        return forecast_together([self], readings, [slice(0, len(readings))])

    def prime(self, readings: Readings) -> None:
        """Reach the state that `forecast` would, without holding all the output."""
        for first in range(0, len(readings), _PRIMED_AT_ONCE):
            self.forecast(readings[first : first + _PRIMED_AT_ONCE] if len(readings) > _PRIMED_AT_ONCE else readings)

    def learn(self, readings: Readings, steps: Sequence[int]) -> Iterator[Chunk]:
        """The part of `forecast` that comes before the network, which training reads."""
        runs = [(self._table, 0, len(readings))]
        return self._stages.learn(readings, runs, steps, np.empty(len(readings), np.uint8))

    def __contains__(self, stream: str) -> bool:
        return stream in self._table.slots

    @property
    def stream_count(self) -> int:
        return len(self._table.slots)

    @property
    def series_count(self) -> int:
        return int(self._table.counts["series"][0])

    def depths(self) -> Ints:
        """How many values each series has seen."""
        series = self._table.series[: self._table.used]
        return series["steps"][series["stream"] != NONE]

    def warm_count(self) -> int:
        return int(np.count_nonzero(self.depths() >= WARM_AFTER))

    def expire(self) -> int:
        """Free some of the streams that their next reading would find expired anyway, and return how many."""
        streams = self._table.streams
        idle = (streams["expires"] < self._table.partition["clock"][0]) & (streams["series"] > 0)
        names = self._table.remove(np.flatnonzero(idle)[:_MOST_EXPIRED_A_CALL])
        self._table.expired.update(names)
        self._table.compact()
        return len(names)

    @property
    def changed_count(self) -> int:
        return int(self._table.counts["changed"][0]) + len(self._table.expired)

    def take_changes(self) -> tuple[list[str], list[str]]:
        """The streams that changed and those that expired, since the last call."""
        table = self._table
        slots = np.flatnonzero(table.streams["changed"])
        table.streams["changed"][slots] = table.counts["changed"] = 0
        expired, table.expired = [name for name in table.expired if name not in table.slots], set()
        return list(map(table.names.__getitem__, slots.tolist())), expired

    def touch_all(self) -> None:
        """Count every stream as changed."""
        self._table.streams["changed"] = self._table.streams["series"] > 0
        self._table.counts["changed"] = self.stream_count

    def dump(self, streams: Sequence[str]) -> list[bytes | None]:
        """A row for each stream, or None for one that is not held."""
        return rows.dump(self._table, streams)

    def load(self, streams: Sequence[str], dumped: Sequence[bytes]) -> list[str]:
        """Take in dumped rows, and return the streams whose rows are damaged."""
        return rows.load(self._table, streams, dumped)

    @property
    def clock(self) -> bytes:
        """The record time by which streams expire. Restore it with the offset that it was taken at."""
        return self._table.partition.tobytes()

    @clock.setter
    def clock(self, saved: bytes) -> None:
        self._table.partition[:] = np.frombuffer(saved, PARTITION)


def forecast_together(engines: Sequence[Engine], readings: Readings, parts: Sequence[slice]) -> Forecasts:
    """What each engine would make of its part of `readings`, at the fixed cost of one batch.

    The parts follow one another from the first reading to the last. The engines share their model and settings.
    """
    runs = [(engine._table, part.start, part.stop) for engine, part in zip(engines, parts, strict=True)]
    return engines[0]._stages.forecast(readings, runs)
