"""Forecasts against what came, matched by target time."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamer.evaluation.folds import Fold, Guess
from streamer.evaluation.history import ABSENT
from streamer.evaluation.results import WORSE, Scores
from streamer.evaluation.significance import Periods
from streamer.forecasting.columns import Floats, Ints

_RATINGS = ((0.20, "strong"), (0.10, "moderate"), (0.05, "marginal"))
_ALL_STEPS = slice(None)


@dataclasses.dataclass(frozen=True)
class Truth:
    """A row for each origin."""

    origin: Ints
    time: Ints
    last: Floats
    actual: Floats
    """(k, h) NaN where the fold has no later reading at the target."""
    until: Ints
    """(k, h) The time of that reading."""
    weight: Floats
    """Turns an error into the series' mean change, so that series of any size can be added. 0 if it never moved."""
    mase_weight: Floats
    """The same, from before the test alone."""

    @classmethod
    def of(cls, fold: Fold) -> Self:
        history, origins = fold.history, fold.origins
        found = np.stack([history.at(origins, targets) for targets in fold.targets.T], 1)
        found[found <= origins[:, None]] = ABSENT
        past = history.first(fold.readings.starts[fold.start])
        weights = (_inverse(known.mean_change())[history.series[origins]] for known in (history, past))
        return cls(origins, history.time[origins], fold.last, history.read(found), history.time[found], *weights)

    @classmethod
    def pool(cls, truths: Sequence[Self], last: Fold) -> Self:
        """All the folds, with one weight a series."""
        pooled = cls(*map(np.concatenate, zip(*(truth._columns() for truth in truths), strict=True)))
        weight = _inverse(last.history.mean_change())[last.history.series[pooled.origin]]
        return dataclasses.replace(pooled, weight=weight)

    def __getitem__(self, rows: Ints) -> Self:
        return type(self)(*(column[rows] for column in self._columns()))

    @functools.cached_property
    def scored(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.actual)

    @functools.cached_property
    def periods(self) -> Periods:
        return Periods(self.time, self.until, self.scored)

    @functools.cached_property
    def naive(self) -> Floats:
        """(k, h) The last value's errors."""
        return self.errors(self.last[:, None])

    def errors(self, forecast: Floats) -> Floats:
        """(k, h) Absolute, and 0 where not scored."""
        return np.where(self.scored, np.abs(self.actual - forecast), 0)

    def inside(self, guess: Guess) -> NDArray[np.bool_]:
        assert guess.lower is not None and guess.upper is not None
        return (guess.lower <= self.actual) & (self.actual <= guess.upper)

    def _columns(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)]


def score(truth: Truth, guess: Guess, coverage: float, threshold: float) -> tuple[int, Scores, list[Scores]]:
    """The fields of a `Scorecard`."""
    errors, horizon = truth.errors(guess.forecast), truth.actual.shape[1]
    differences = (errors - truth.naive) * truth.weight[:, None]
    sums = {"mae": errors.sum(0), "last_value_mae": truth.naive.sum(0), "rmse": np.square(errors).sum(0)}
    if guess.lower is not None and guess.upper is not None:
        tail = (1 - coverage) / 2
        edges = _pinball(truth.actual - guess.lower, tail) + _pinball(truth.actual - guess.upper, 1 - tail)
        sums |= {"pinball": (edges + errors.sum(0) / 2) / 3, "coverage": truth.inside(guess).sum(0)}
    counts, scalable = truth.scored.sum(0), truth.scored[truth.mase_weight > 0].sum(0)
    weighted, naive, scaled = truth.weight @ errors, truth.weight @ truth.naive, truth.mase_weight @ errors

    def scores(step: int | None) -> Scores:
        steps = slice(step - 1, step) if step else _ALL_STEPS
        if not (count := int(counts[steps].sum())):
            return Scores(step, 0)
        means = {name: float(total[steps].sum() / count) for name, total in sums.items()}
        means["rmse"] **= 0.5
        if scalable[steps].any():
            means["mase"] = float(scaled[steps].sum() / scalable[steps].sum())
        found = skill(weighted[steps].sum(), naive[steps].sum())
        p_value, statistic, lags = truth.periods.test(differences, steps)
        return Scores(step, count, found, rate(found), p_value, statistic, lags, **means)

    horizons = [scores(step) for step in range(1, horizon + 1)]
    return len(list(itertools.takewhile(lambda found: found.reaches(threshold), horizons))), scores(None), horizons


def lead(truth: Truth, guess: Guess, rival: Guess) -> tuple[float | None, float]:
    """The skill of `guess` against `rival` over all steps, and the two-sided p-value of the difference."""
    own, other = (truth.errors(found.forecast) * truth.weight[:, None] for found in (guess, rival))
    p_value = min(truth.periods.test(sign * (own - other), _ALL_STEPS).p_value for sign in (1, -1))
    return skill(own.sum(), other.sum()), min(1.0, 2 * p_value)


def skill(error: float, baseline: float) -> float | None:
    """None where the baseline is perfect and the forecast is not."""
    return float(1 - error / baseline) if baseline else None if error else 0.0


def rate(skill: float | None) -> str:
    if skill is None or skill < 0:
        return WORSE
    return next((word for least, word in _RATINGS if skill > least), "none")


def pool(guesses: Sequence[Guess]) -> Guess:
    return Guess(*(np.concatenate(parts) for parts in zip(*guesses, strict=True) if all(p is not None for p in parts)))


def pick(guess: Guess, rows: Ints) -> Guess:
    return Guess(*(part[rows] for part in guess if part is not None))


def _pinball(miss: Floats, quantile: float) -> Floats:
    return np.nansum(np.maximum(quantile * miss, (quantile - 1) * miss), 0)


def _inverse(change: Floats) -> Floats:
    return np.divide(1, change, out=np.zeros_like(change), where=change > 1e-100)
