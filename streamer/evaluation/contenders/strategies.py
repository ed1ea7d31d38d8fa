"""Other ways to forecast several steps, with the same engine and trainer."""

import dataclasses
import functools

import numpy as np

from streamer.evaluation.contenders.serving import Served, Trainer
from streamer.evaluation.folds import Fold, Guess, Progress
from streamer.forecasting.columns import NOWHERE, Floats, Ints, Readings
from streamer.forecasting.engine import Engine
from streamer.settings import Settings

_COPIES_AT_ONCE = 2000  # of series


class Direct:
    """A model for each step ahead, trained for that step alone."""

    def __init__(self, settings: Settings) -> None:
        steps = range(1, settings.forecast.horizon + 1)
        self._models = [Served(Trainer(_with_horizon(settings, step), False, step)) for step in steps]
        self.trainer = self._models[-1].trainer

    def __call__(self, fold: Fold) -> Guess:
        columns = []
        for place, model in enumerate(self._models):
            progress = functools.partial(_part_of, fold.progress, place, len(self._models))
            guess = model(dataclasses.replace(fold, progress=progress))
            columns.append(np.asarray(guess)[:, :, -1].copy())
        return Guess(*np.stack(columns, -1))


class Recursive:
    """A one-step model. At each origin, a copy of the stream's state is fed its own forecasts as readings."""

    def __init__(self, settings: Settings) -> None:
        self.trainer = Trainer(_with_horizon(settings, 1), gated=False)
        self._served = Served(self.trainer)

    def __call__(self, fold: Fold) -> Guess:
        engine, readings = self._served.ready_for(fold), fold.readings
        forecast = np.empty(fold.targets.shape)
        first_origin = np.searchsorted(fold.origins, readings.starts)
        turns = _turns(readings.stream[fold.start :])
        copies: list[bytes] = []
        rows: list[Ints] = []
        for done, turn in enumerate(turns, 1):
            taken = turn + fold.start
            batch = readings[taken]
            next_values = engine.forecast(batch).forecast[:, 0]
            wanted = np.flatnonzero(first_origin[taken] < first_origin[taken + 1])
            copies += filter(None, engine.dump([batch.streams[code] for code in batch.stream[wanted]]))
            for place, reading in zip(wanted, taken[wanted], strict=True):
                rows.append(np.arange(*first_origin[reading : reading + 2]))
                within = fold.origins[rows[-1]] - readings.starts[reading]
                forecast[rows[-1], 0] = next_values[batch.starts[place] + within]
            if rows and (len(rows) * len(rows[0]) >= _COPIES_AT_ONCE or done == len(turns)):
                _feed_back(Engine(engine.model, engine.settings, fold.settings.limits), copies, rows, fold, forecast)
                copies, rows = [], []
                fold.progress(done, len(turns))
        return Guess(forecast)


def _feed_back(engine: Engine, copies: list[bytes], owned: list[Ints], fold: Fold, forecast: Floats) -> None:
    """Fill the later steps of `forecast`, in the rows that each copy owns."""
    names = list(map(str, range(len(copies))))
    engine.load(names, copies)
    rows, copy = np.concatenate(owned), np.repeat(np.arange(len(owned)), list(map(len, owned)))
    channel = fold.readings.channel[fold.origins[rows]]
    for step in range(1, forecast.shape[1]):
        time, value = fold.targets[rows, step - 1], forecast[rows, step - 1]
        # Channels that are due at different times go in readings of their own.
        firsts = np.flatnonzero(np.append(True, (np.diff(copy) != 0) | (np.diff(time) != 0)))
        starts, nowhere = np.append(firsts, len(rows)), np.full(len(firsts), NOWHERE)
        fed = Readings(
            names, fold.readings.channels, copy[firsts], time[firsts], starts, channel, value, nowhere, nowhere, nowhere
        )
        following = engine.forecast(fed).forecast[:, 0]
        forecast[rows, step] = np.where(np.isnan(following), value, following)


def _turns(stream: Ints) -> list[Ints]:
    """Places in `stream`: those of each stream's first reading, then those of each one's second, and so on."""
    order = np.argsort(stream, kind="stable")
    turn = np.arange(len(order)) - np.searchsorted(stream[order], stream[order])
    return np.split(order[np.argsort(turn, kind="stable")], np.bincount(turn).cumsum()[:-1])


def _with_horizon(settings: Settings, horizon: int) -> Settings:
    return settings.model_copy(update={"forecast": settings.forecast.model_copy(update={"horizon": horizon})})


def _part_of(progress: Progress, part: int, parts: int, done: int, total: int) -> None:
    progress(part * total + done, parts * total)
