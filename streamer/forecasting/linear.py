"""Two linear learners that each series trains for itself, value by value.

The narrow one is recursive least squares in Kalman form over a few lags and the seasonal profiles. The wide one is a
normalised gradient filter over many lags: it finds cycles that follow no calendar, and feeds the narrow one.
"""

import math
from typing import Any

from numpy import float32

from streamer.forecasting.compiling import clip, inner
from streamer.forecasting.state import LAGS, REGRESSORS, Record

_PRIOR_VARIANCE = 0.03
_DRIFT = 6e-6
_WIDE_RATE = 0.02


@inner
def reset(series: Record) -> None:
    series.lags[:] = 0
    series.wide_weights[:] = 0
    series.regressors[:] = 0
    series.linear_forecast = series.wide_forecast = series.linear_error = 0
    _reset_narrow(series)


@inner
def dot(left: Record, right: Record, size: int) -> Any:
    total = float32(0)
    for i in range(size):
        total += left[i] * right[i]
    return total


@inner
def push(lags: Record, change: float) -> None:
    for i in range(LAGS - 1):
        lags[LAGS - 1 - i] = lags[LAGS - 2 - i]
    lags[0] = change


@inner
def learn(series: Record, change: float, scratch: Record) -> None:
    """Fit both learners to the change that followed their last forecasts."""
    unit = series.unit
    error = (change - series.linear_forecast) / unit
    # Noise that grows with the error makes least squares behave as least absolute error.
    usual = max(series.linear_loss / unit, 0.02)
    noise = 1.5 * usual * max(abs(error), 0.7 * usual)
    _learn_narrow(series, error, noise, scratch)

    lags, weights = series.lags, series.wide_weights
    inverse = float32(1 / unit)
    energy = float32(LAGS / 4)
    for i in range(LAGS):
        scratch[i] = lags[i] * inverse
        energy += scratch[i] * scratch[i]
    rate = _WIDE_RATE + 0.3 / (1 + series.count / 100)
    pull = float32(rate * clip((change - series.wide_forecast) / unit, 2 * series.wide_loss / unit) / energy)
    for i in range(LAGS):
        weights[i] += pull * scratch[i]


@inner
def _learn_narrow(series: Record, error: float, noise: float, gain: Record) -> None:
    covariance, regressors = series.covariance, series.regressors
    for i in range(REGRESSORS):
        gain[i] = dot(covariance[i], regressors, REGRESSORS)
    doubt = dot(gain, regressors, REGRESSORS)
    if not doubt >= 0:  # rounding has broken the covariance
        _reset_narrow(series)
        return
    root = float32(1 / math.sqrt(noise + doubt))
    pull = float32(error * root)
    for i in range(REGRESSORS):
        gain[i] *= root
        series.weights[i] += pull * gain[i]
    for i in range(REGRESSORS):
        factor = gain[i]
        for j in range(REGRESSORS):
            covariance[i, j] -= factor * gain[j]
    for i in range(REGRESSORS):
        covariance[i, i] = min(covariance[i, i] + float32(_DRIFT), float32(2 * _PRIOR_VARIANCE))


@inner
def _reset_narrow(series: Record) -> None:
    series.weights[:] = 0
    series.covariance[:] = 0
    for i in range(REGRESSORS):
        series.covariance[i, i] = _PRIOR_VARIANCE
