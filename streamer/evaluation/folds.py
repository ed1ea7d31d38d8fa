"""A fold, and the interface of whatever is tested on it.

Shapes: k origins (the values after which a forecast is wanted), h steps ahead.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.evaluation.history import History
from streamer.evaluation.plan import Plan
from streamer.forecasting.columns import Floats, Ints, Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.settings import Settings

Progress = Callable[[int, int], None]

_MOST_FORECASTS = 4_000_000  # over all folds; beyond it, only some readings are origins
_BATCH_FORECASTS = 200_000


def unwatched(done: int, total: int) -> None:
    pass


@dataclasses.dataclass(frozen=True)
class Fold:
    """It holds nothing from after its end."""

    settings: Settings
    readings: Readings
    history: History
    training: NDArray[np.bool_]
    """The readings that may be fitted on."""
    start: int
    """The first reading of the test."""
    origins: Ints
    """(k) Rising places in `readings.value`."""
    targets: Ints
    """(k, h) The times to forecast, in epoch milliseconds."""
    progress: Progress = unwatched

    @property
    def last(self) -> Floats:
        """(k) The value at each origin."""
        return self.history.value[self.origins]

    def training_history(self) -> History:
        return self.history.only(self.training[self.readings.owners()])


class Guess(NamedTuple):
    """Each array is (k, h). Without a band there is no pinball loss or coverage."""

    forecast: Floats
    lower: Floats | None = None
    upper: Floats | None = None


Contender = Callable[[Fold], Guess]
"""Called for each fold in turn. It may fit on `training`, and read up to an origin to forecast from it."""


def make_folds(readings: Readings, settings: Settings, plan: Plan) -> Iterator[Fold]:
    horizon = settings.forecast.horizon
    edges = plan.edges(readings, horizon)
    whole, owners = History.of(readings, settings), readings.owners()
    engine = Engine(Model.starter(), settings.forecast, settings.limits)
    prime(engine, readings, edges[0])
    for start, end in itertools.pairwise(edges):
        past, history = whole.first(readings.starts[start]), whole.first(readings.starts[end])
        training = np.zeros(end, np.bool_)
        training[start - edges[0] if plan.window == "sliding" else 0 : start] = True
        training[owners[past.order[past.still_to_come() < plan.gap_for(horizon)]]] = False
        origins = _origins(history, owners, start, _MOST_FORECASTS // horizon // (len(edges) - 1))
        known = _first(readings, end)
        # When a series is next due depends on its clock alone, so every contender forecasts the same times.
        targets = run(engine, known, start, origins)[0] + (whole.time[origins] - known.time[owners[origins]])[:, None]
        yield Fold(settings, known, history, training, start, origins, targets)


def run(engine: Engine, readings: Readings, start: int, origins: Ints) -> tuple[Ints, Guess]:
    """Give the engine the readings from `start` on. Returns its targets and forecasts at `origins`."""
    size = max(1, _BATCH_FORECASTS * len(readings) // (len(readings.value) * engine.settings.horizon))
    parts = []
    for first in range(start, len(readings), size):
        out = engine.forecast(readings[first : first + size])
        offset = readings.starts[first]
        rows = origins[slice(*np.searchsorted(origins, [offset, offset + len(out.forecast)]))] - offset
        parts.append((out.targets[rows], out.forecast[rows], out.lower[rows], out.upper[rows]))
    targets, *guess = map(np.concatenate, zip(*parts, strict=True))
    return targets, Guess(*guess)


def prime(engine: Engine, readings: Readings, end: int) -> None:
    """As `Engine.prime`, in batches that stay small at a long horizon."""
    run(engine, _first(readings, end), 0, np.empty(0, np.int64))


def _origins(history: History, owners: Ints, start: int, most: int) -> Ints:
    """Whole readings, drawn at random where there are too many. Each series' newest value is among them."""
    owners = owners[: len(history.value)]
    tested = (owners >= start) & ~np.isnan(history.value)
    drawn = np.random.default_rng(start).random(owners[-1] + 1) * tested.sum() < most
    drawn[owners[history.order[history.still_to_come() == 0]]] = True
    return np.flatnonzero(tested & drawn[owners])


def _first(readings: Readings, count: int) -> Readings:
    """`readings[:count]`, without a copy."""
    values = readings.starts[count]
    ends = {"starts": count + 1, "channel": values, "value": values}
    ends |= dict.fromkeys(("stream", "time", "offset", "index", "record_time"), count)
    return dataclasses.replace(readings, **{name: getattr(readings, name)[:end] for name, end in ends.items()})
