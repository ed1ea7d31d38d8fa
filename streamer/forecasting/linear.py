"""Two linear learners that each series trains for itself, value by value.

The narrow one is recursive least squares in Kalman form over a few lags and the seasonal profiles. The wide one is a
normalised gradient filter over many lags: it finds cycles that follow no calendar, and feeds the narrow one.
"""

import math

from numpy import float32

from streamer.forecasting.compiling import clip, inner
from streamer.forecasting.state import LAGS, REGRESSORS, Record
from streamer.forecasting.vectors import add_scaled, dot, scale

_PRIOR_VARIANCE = 0.03
_DRIFT = 6e-6
_WIDE_RATE = 0.02
_KEPT_LAGS = LAGS - 1


@inner
def reset(series: Record) -> None:
    series.lags[:] = 0
    series.wide_weights[:] = 0
    series.regressors[:] = 0
    series.linear_forecast = series.wide_forecast = series.linear_error = 0
    _reset_narrow(series)


@inner
def push(lags: Record, change: float) -> None:
    scale(lags[1:], lags, 1, _KEPT_LAGS)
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

    scale(scratch, series.lags, 1 / unit, LAGS)
    energy = LAGS / 4 + dot(scratch, scratch, LAGS)
    rate = _WIDE_RATE + 0.3 / (1 + series.count / 100)
    pull = rate * clip((change - series.wide_forecast) / unit, 2 * series.wide_loss / unit) / energy
    add_scaled(series.wide_weights, scratch, pull, LAGS)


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
    scale(gain, gain, root, REGRESSORS)
    add_scaled(series.weights, gain, error * root, REGRESSORS)
    for i in range(REGRESSORS):
        add_scaled(covariance[i], gain, -gain[i], REGRESSORS)
        covariance[i, i] = min(covariance[i, i] + float32(_DRIFT), float32(2 * _PRIOR_VARIANCE))


@inner
def _reset_narrow(series: Record) -> None:
    series.weights[:] = 0
    series.covariance[:] = 0
    for i in range(REGRESSORS):
        series.covariance[i, i] = _PRIOR_VARIANCE
