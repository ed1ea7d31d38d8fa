"""Forecasters that need no network."""

import numpy as np

from streamer.evaluation.folds import Fold, Guess
from streamer.evaluation.history import ABSENT, History
from streamer.forecasting.calendar import DAY, WEEK, YEAR
from streamer.forecasting.columns import Floats, Ints

_SEASONS = np.array([DAY, WEEK, int(YEAR)])
_FEWEST_REPEATS = 10
_LAGS = 24
_MOST_ROWS = 50_000
_PENALTY = 1.0


def last_value(fold: Fold) -> Guess:
    return Guess(np.repeat(fold.last[:, None], fold.targets.shape[1], 1))


def seasonal_naive(fold: Fold) -> Guess:
    """The value a day, a week or a year before the target; the last value where there is none."""
    history, origins = fold.history, fold.origins
    season = _best_seasons(fold.training_history())[history.series[origins]]
    forecast = last_value(fold).forecast
    for step, targets in enumerate(fold.targets.T):
        lead = targets - history.time[origins] - history.cadence[origins] // 2
        earlier = history.at(origins, targets - (lead // season.clip(1) + 1) * season)
        usable = (season > 0) & (earlier != ABSENT) & (earlier <= origins)
        forecast[usable, step] = history.value[earlier[usable]]
    return Guess(forecast)


def ridge(fold: Fold) -> Guess:
    """For each channel and step, a ridge regression on the last changes and the distance from the series' mean."""
    past, channel = fold.training_history(), fold.readings.channel
    steps = np.arange(1, fold.targets.shape[1] + 1)
    unit = past.mean_change()[past.series]
    count = np.bincount(past.series[past.order], minlength=past.series_count)
    means = np.bincount(past.series[past.order], past.value[past.order], past.series_count) / np.where(
        count, count, np.nan
    )
    complete = past.order[(past.still_to_come() >= len(steps)) & (unit[past.order] > 0)]
    forecast = last_value(fold).forecast
    for code in np.unique(channel[complete]):
        rows = complete[channel[complete] == code]
        rows = rows[:: -(-len(rows) // _MOST_ROWS)]
        x = _regressors(past, rows, means) / unit[rows, None]
        y = (past.read(past.neighbours(rows, steps)) - past.value[rows, None]) / unit[rows, None]
        weights = np.linalg.solve(x.T @ x + _PENALTY * np.eye(x.shape[1]), x.T @ y)
        own = channel[fold.origins] == code
        forecast[own] += _regressors(fold.history, fold.origins[own], means) @ weights
    return Guess(forecast)


def _best_seasons(past: History) -> Ints:
    """For each series, the season whose values repeated best, or 0."""
    errors = np.full((len(_SEASONS) + 1, past.series_count), np.inf)
    values = past.order
    for place, season in enumerate(_SEASONS if len(values) else (), 1):
        miss = np.abs(past.read(past.at(values, past.time[values] - season)) - past.value[values])
        known = ~np.isnan(miss) & (season > 1.5 * past.cadence[values])
        series = past.series[values[known]]
        count = np.bincount(series, minlength=past.series_count)
        enough = count >= _FEWEST_REPEATS
        errors[place, enough] = np.bincount(series, miss[known], past.series_count)[enough] / count[enough]
    return np.append(0, _SEASONS)[errors.argmin(0)]


def _regressors(history: History, values: Ints, means: Floats) -> Floats:
    changes = np.diff(history.read(history.neighbours(values, np.arange(-_LAGS, 1))))
    return np.nan_to_num(np.column_stack([changes, history.value[values] - means[history.series[values]]]))
