"""The values that the engine takes, found by series and time. A value is known by its place in the readings."""

import dataclasses
import functools
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamer.forecasting.admission import LARGEST_VALUE
from streamer.forecasting.columns import Floats, Ints, Outcome, Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.settings import Settings

ABSENT = -1
_BATCH = 16_384


@dataclasses.dataclass(frozen=True)
class History:
    """Each array has an item for each value."""

    series: Ints
    series_count: int
    time: Ints
    """Values that share a stamp because they come faster than the stamps tick are spread out by their cadence."""
    value: Floats
    """NaN where it is missing, or the engine refused it."""
    cadence: Ints
    """How soon the engine then expected the next."""
    outcome: NDArray[np.uint8]
    """What became of its reading."""

    @classmethod
    def of(cls, readings: Readings, settings: Settings) -> Self:
        engine = Engine(Model.starter(), settings.forecast.model_copy(update={"horizon": 1}), settings.limits)
        outcomes, due = [], []
        for first in range(0, len(readings), _BATCH):
            forecasts = engine.forecast(readings[first : first + _BATCH])
            outcomes.append(forecasts.outcome)
            due.append(forecasts.targets[:, 0])
        owners = readings.owners()
        outcome = np.concatenate(outcomes)[owners]
        taken = (outcome == Outcome.FORECAST) & (np.abs(readings.value) <= LARGEST_VALUE)
        pairs, series = np.unique(
            readings.stream[owners] * len(readings.channels) + readings.channel, return_inverse=True
        )
        time = readings.time[owners]
        value = np.where(taken, readings.value, np.nan)
        stamped = cls(series, len(pairs), time, value, np.concatenate(due) - time, outcome)
        return dataclasses.replace(stamped, time=time + stamped._spread())

    def first(self, count: int) -> Self:
        """What had come by then."""
        columns = ("series", "time", "value", "cadence", "outcome")
        return dataclasses.replace(self, **{name: getattr(self, name)[:count] for name in columns})

    def only(self, kept: NDArray[np.bool_]) -> Self:
        return dataclasses.replace(self, value=np.where(kept, self.value, np.nan))

    @functools.cached_property
    def order(self) -> Ints:
        """The values that are not NaN: series by series, and each series as it came."""
        taken = np.flatnonzero(~np.isnan(self.value))
        return taken[np.argsort(self.series[taken], kind="stable")]

    def read(self, values: Ints) -> Floats:
        """NaN for ABSENT."""
        return np.where(values == ABSENT, np.nan, self.value[values])

    def neighbours(self, values: Ints, shifts: Ints) -> Ints:
        """(values, shifts) The values that many places later in the same series, or ABSENT."""
        places = self._places[values][:, None] + shifts
        found = self.order[places.clip(0, len(self.order) - 1)]
        known = (places >= 0) & (places < len(self.order)) & (self.series[found] == self.series[values, None])
        return np.where(known, found, ABSENT)

    def at(self, values: Ints, times: Ints) -> Ints:
        """For each of `values`, the one of its series nearest to that time. ABSENT if none is within half a cadence."""
        moments, keys, by_time = self._by_time
        series = self.series[values]
        after = np.searchsorted(keys, series * (len(moments) + 1) + np.searchsorted(moments, times))
        pair = by_time[np.stack([after - 1, after]).clip(0, len(keys) - 1)]
        distance = np.where(self.series[pair] == series, np.abs(self.time[pair] - times), np.inf)
        nearest = np.where(distance[0] < distance[1], *pair)
        return np.where(2 * distance.min(0) < self.cadence[values], nearest, ABSENT)

    def mean_change(self) -> Floats:
        """For each series, the mean error of the last value one step ahead; 0 where it has not moved."""
        series = self.series[self.order]
        within = series[1:] == series[:-1]
        total = np.bincount(series[1:][within], np.abs(np.diff(self.value[self.order]))[within], self.series_count)
        return total / np.bincount(series[1:][within], minlength=self.series_count).clip(1)

    def still_to_come(self) -> Ints:
        """For each of `order`, how many of its series follow it."""
        series = self.series[self.order]
        return np.searchsorted(series, series, "right") - 1 - np.arange(len(series))

    @functools.cached_property
    def _places(self) -> Ints:
        places = np.zeros(len(self.value), np.int64)
        places[self.order] = np.arange(len(self.order))
        return places

    @functools.cached_property
    def _by_time(self) -> tuple[Ints, Ints, Ints]:
        # Times are ranked so that a series and a time fit one key.
        moments, rank = np.unique(self.time[self.order], return_inverse=True)
        keys = self.series[self.order] * (len(moments) + 1) + rank
        rising = np.argsort(keys, kind="stable")
        return moments, keys[rising], self.order[rising]

    def _spread(self) -> Ints:
        order = self.order
        gap = np.diff(self.time[order], prepend=0)
        begins = np.diff(self.series[order], prepend=-1) != 0
        leader = np.maximum.accumulate(np.where(begins | (gap != 0), np.arange(len(order)), 0))
        room = np.where(begins, 0, gap)[leader] - self.cadence[order]
        shift = np.zeros_like(self.time)
        shift[order] = np.minimum((np.arange(len(order)) - leader) * self.cadence[order], room).clip(0)
        return shift
