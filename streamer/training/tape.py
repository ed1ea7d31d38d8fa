"""What the engine computed for some history, series by series, beside what each series did next."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from streamer.forecasting.columns import Floats, Ints, Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.forecasting.network import KNOTS
from streamer.forecasting.state import Action
from streamer.settings import Settings

_HEAVIEST = 20.0
_LARGEST_TRUTH = 1000.0


@dataclass(frozen=True)
class Tape:
    """A row for each value learned. A series' rows are together, in order. k is the number of steps ahead."""

    steps: tuple[int, ...]
    inputs: Tensor
    candidates: Tensor
    leaders: Tensor
    channel: Tensor
    """The model's index of the row's channel."""
    truth: Tensor
    """(rows, k) The change that followed, in the row's units."""
    weight: Tensor
    """(rows, k) Turns an error in the row's units into one in the series' mean change. 0 where there is no truth."""
    until: Tensor
    """(rows, k) The time of that truth."""
    time: Tensor
    first: Tensor
    """The row at which this row's series begins."""
    source: Tensor
    """The value of the readings that the row stands for."""

    def __len__(self) -> int:
        return len(self.time)

    def to(self, device: str) -> Self:
        return replace(self, **{name: part.to(device) for name, part in vars(self).items() if name != "steps"})


def steps_for(horizon: int) -> tuple[int, ...]:
    """The steps ahead whose weights a horizon uses."""
    return KNOTS[: int(np.searchsorted(KNOTS, horizon)) + 1]


def record(
    readings: Readings,
    model: Model,
    settings: Settings,
    start: Mapping[str, bytes] | None = None,
    only_step: int | None = None,
) -> Tape:
    """Read forward from `start`, dumped rows of streams from before these readings. `model` names the leaders."""
    steps = (only_step,) if only_step else steps_for(settings.forecast.horizon)
    engine = Engine(model, settings.forecast, settings.limits)
    engine.load(list(start or {}), list((start or {}).values()))
    works, sources, parts = [], [], []
    for chunk in engine.learn(readings, steps):
        stepped = np.flatnonzero(chunk.work["action"] == Action.STEP)
        stepped = stepped[np.argsort(chunk.work["row"][stepped])]
        works.append(chunk.work[stepped])
        sources.append(stepped + chunk.values.start)
        parts.append(chunk.features)
    work, source = np.concatenate(works), np.concatenate(sources)
    order = np.lexsort((source, work["series"]))
    work, source = work[order], source[order]
    time = readings.time[readings.owners()[source]]
    begins = np.diff(work["series"], prepend=-1) != 0
    series = begins.cumsum() - 1
    # No target lies across a break.
    runs = (begins | (work["outage"] != 0) | ~np.isnan(work["bridge"])).cumsum()
    targets = zip(*(_targets(work, series, runs, time, step) for step in steps), strict=True)
    columns: list[Any] = [
        *(_in_order(list(column), order) for column in zip(*parts, strict=True)),
        *(np.stack(column, 1) for column in targets),
        *(time, np.flatnonzero(begins)[series], source),
    ]
    return Tape(steps, *map(torch.from_numpy, columns))


def _in_order(parts: list[np.ndarray], order: Ints) -> np.ndarray:
    """The same as concatenating and then indexing, in half the memory."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    whole = np.empty((len(order), *parts[0].shape[1:]), parts[0].dtype)
    for part, where in zip(parts, np.split(places, np.cumsum([len(part) for part in parts])), strict=False):
        whole[where] = part
    return whole


def _targets(work: np.ndarray, series: Ints, runs: Ints, time: Ints, step: int) -> tuple[Floats, Floats, Ints]:
    later = np.arange(len(work)) + step
    known = later < len(work)
    later[~known] = 0
    known &= runs[later] == runs
    change = np.where(known, work["value"][later] - work["value"], 0)
    mean = (np.bincount(series, np.abs(change)) / np.maximum(np.bincount(series, known), 1))[series]
    unit = work["unit"]
    weight = np.where(known & (mean > 0), unit / np.maximum(mean, unit / _HEAVIEST), 0)
    truth = np.clip(change / unit, -_LARGEST_TRUTH, _LARGEST_TRUTH)
    return truth.astype(np.float32), weight.astype(np.float32), time[later]
