"""What state is worth: copies of the streams are started from nothing, and scored beside the primed originals."""

import dataclasses

import numpy as np

from streamer.evaluation.folds import Fold, Guess
from streamer.evaluation.results import Age, Priming
from streamer.evaluation.scoring import Truth, skill
from streamer.forecasting.columns import Floats, Ints
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model

_VALUES_A_LENGTH = 20_000  # short runs are cheap, so the early readings get many
_MOST_RUNS = 500
_DOUBLINGS = 11
_LEAST_HISTORY = 32
_FEWEST_FORECASTS = 10
_EARLY_DOUBLINGS = 6
_TOLERANCE = 0.05


def restart(fold: Fold, truth: Truth, primed: Guess, model: Model) -> Floats:
    """(4, doublings) Counts, then the errors of the last value, the primed state and the reset state, by age."""
    readings, totals = fold.readings, np.zeros((4, _DOUBLINGS))
    row_of = np.full(len(readings.value), -1)
    row_of[fold.origins[truth.scored[:, 0]]] = np.flatnonzero(truth.scored[:, 0])
    for length in (2**power for power in range(2, _DOUBLINGS)):
        if not len(runs := _runs(fold, length)):
            continue
        names = list(map(str, range(len(runs))))
        copies = dataclasses.replace(readings[runs.ravel()], streams=names, stream=np.arange(runs.size) // length)
        engine = Engine(model, fold.settings.forecast.model_copy(update={"horizon": 1}), fold.settings.limits)
        reset, owners = engine.forecast(copies).forecast[:, 0], copies.owners()
        rows = row_of[(readings.starts[runs.ravel()] - copies.starts[:-1])[owners] + np.arange(len(owners))]
        kept = (rows >= 0) & ~np.isnan(reset)
        rows, doubling = rows[kept], np.ceil(np.log2(owners[kept] % length + 1)).astype(np.int64)
        totals[0] += np.bincount(doubling, minlength=_DOUBLINGS)
        for place, forecast in enumerate((truth.last[rows], primed.forecast[rows, 0], reset[kept]), 1):
            errors = np.abs(truth.actual[rows, 0] - forecast) * truth.weight[rows]
            totals[place] += np.bincount(doubling, errors, _DOUBLINGS)
    return totals


def summarise(totals: Floats) -> Priming:
    """`totals` is the sum of `restart` over the folds."""
    ages = [
        Age(2**power // 2 + 1, 2**power, int(count), 1 - primed / naive, 1 - reset / naive, reset / primed - 1)
        for power, (count, naive, primed, reset) in enumerate(totals.T.tolist())
        if count >= max(_FEWEST_FORECASTS, 2**power // 2) and naive and primed
    ]
    catch_up = None
    for age in reversed(ages):
        if age.extra_error > _TOLERANCE:
            break
        catch_up = age.first
    # Each reading counts once, however many runs reached it.
    early = totals[:, :_EARLY_DOUBLINGS]
    widths = np.diff(2 ** np.arange(_EARLY_DOUBLINGS), prepend=0) * (early[0] > 0)
    primed, reset = early[2:] / early[0].clip(1) @ widths
    gain = skill(reset, primed) if ages else None
    return Priming(None if gain is None else -gain, int(widths.sum()), catch_up, _TOLERANCE, ages)


def _runs(fold: Fold, length: int) -> Ints:
    """(runs, length) Readings in a row of one stream, which end in the test and follow as many again or more."""
    readings = fold.readings
    order = np.argsort(readings.stream, kind="stable")
    seen = np.arange(len(order)) - np.searchsorted(readings.stream[order], readings.stream[order]) + 1
    ends = np.flatnonzero((order >= fold.start) & (seen >= length + max(length, _LEAST_HISTORY)))
    affordable = max(1, _VALUES_A_LENGTH * len(readings) // (length * len(readings.value)))
    ends = np.random.default_rng(length).choice(ends, min(len(ends), affordable, _MOST_RUNS), replace=False)
    return order[ends[:, None] + np.arange(1 - length, 1)]
