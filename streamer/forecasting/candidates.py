"""Candidate changes: simple forecasts, at each step ahead, for the network to weigh. They are in `unit`s."""

import math

from streamer.forecasting import levels, linear, profiles
from streamer.forecasting.columns import Ints, Singles
from streamer.forecasting.compiling import clip, inner, known
from streamer.forecasting.profiles import CHANGE, LEVEL, LONG, RECENT_LEVEL, SHORT
from streamer.forecasting.state import LAGS, REGRESSORS, Record
from streamer.forecasting.vectors import dot, scale

CANDIDATES = 24
# The places of those that are read by name.
LINEAR, WIDE, USUAL_CHANGE, SHORT_CYCLE, RECENT_CYCLE, LONG_CYCLE = range(6)
LINE, OFF_PROFILE, LAST_CHANGE, UNIT = 8, 11, 13, 20
_OWN_LAGS = 4


@inner
def look_ahead(series: Record, cadence: float, steps: Ints, out: Singles, scratch: Singles) -> None:
    """Walk the linear learners and the profiles forward, and write the candidates at each of `steps`."""
    inverse = 1 / series.unit
    lags, regressors = scratch[0], scratch[1]
    scale(lags, series.lags, inverse, LAGS)
    short = profiles.read(series, SHORT, LEVEL, 0.0)
    recent = profiles.read(series, SHORT, RECENT_LEVEL, 0.0)
    long = profiles.read(series, LONG, LEVEL, 0.0)
    short_ratio, long_ratio = _ratio(series, short), _ratio(series, long)
    last_usual, scaled_steps = series.seasonal_step[SHORT] * inverse, series.scaled_steps * inverse
    fast, middle, median = series.fast * inverse, series.middle * inverse, series.median * inverse
    off_shape = (series.usual_residual[LONG] - series.residual[LONG]) * inverse
    error = series.linear_error * inverse
    linear_sum = wide_sum = usual_sum = short_sum = recent_sum = long_sum = 0.0
    written = 0
    for step in range(1, steps[-1] + 1):
        ahead = step * cadence
        usual = known(profiles.read(series, SHORT, CHANGE, ahead) * inverse)
        short, short_step = _stride(short, profiles.read(series, SHORT, LEVEL, ahead), inverse)
        recent, recent_step = _stride(recent, profiles.read(series, SHORT, RECENT_LEVEL, ahead), inverse)
        long, long_step = _stride(long, profiles.read(series, LONG, LEVEL, ahead), inverse)
        scaled = clip(long_step * (1 + long_ratio), levels.LARGEST_CHANGE)
        wide = clip(dot(series.wide_weights, lags, LAGS), levels.LARGEST_CHANGE)

        seasonal = (usual, last_usual, recent_step, scaled, scaled_steps, off_shape / 4)
        local = (wide, fast, middle / 3, median / 4, error, clip(lags[0], 1.0))
        for i in range(_OWN_LAGS):
            regressors[i] = lags[i]
        for i, regressor in enumerate(seasonal + local):
            regressors[_OWN_LAGS + i] = clip(regressor, levels.LARGEST_CHANGE)
        change = clip(dot(series.weights, regressors, REGRESSORS), levels.LARGEST_CHANGE)
        last_usual, scaled_steps = usual, (scaled_steps + scaled) * (1 - levels.FAST_RATE)
        if step == 1:
            scale(series.regressors, regressors, 1, REGRESSORS)
            series.linear_forecast, series.wide_forecast = change * series.unit, wide * series.unit
            series.seasonal_step[SHORT], series.seasonal_step[LONG] = usual * series.unit, long_step * series.unit
            series.scaled_steps = scaled_steps * series.unit

        linear_sum += change
        wide_sum += wide
        usual_sum += usual
        short_sum += short_step
        recent_sum += recent_step
        long_sum += long_step
        if step == steps[written]:
            scaled_short, scaled_long = short_sum * short_ratio, long_sum * long_ratio
            walked = (linear_sum, wide_sum, usual_sum, short_sum, recent_sum, long_sum, scaled_short, scaled_long)
            _write_candidates(series, step, walked, out[written])
            written += 1
        if step < steps[-1]:
            linear.push(lags, change)
            fast, middle = (fast - change) * (1 - levels.FAST_RATE), (middle - change) * (1 - levels.MIDDLE_RATE)
            off_shape = (off_shape - change + long_step) * (1 - levels.MIDDLE_RATE)
            median, error = median - change, 0.0


@inner
def _write_candidates(series: Record, step: int, walked: tuple[float, ...], out: Singles) -> None:
    inverse = 1 / series.unit
    reach = 20.0 + 4 * step  # a far-off average is no nearer for being farther
    for i, candidate in enumerate(walked):
        out[i] = clip(candidate, 1000.0)
    out[LINE] = clip(levels.along_line(series, step) * inverse, reach)
    standing = (
        series.usual_residual[SHORT] - series.residual[SHORT],
        series.usual_residual[LONG] - series.residual[LONG],
        -series.residual[SHORT],
        -series.residual[LONG],
        series.change,
        series.lags[1],
        series.fast,
        series.middle,
        series.longer,
        series.slow,
        series.median,
        series.unit,
    )
    for i, candidate in enumerate(standing):
        out[LINE + 1 + i] = clip(candidate * inverse, reach)
    out[-3] = series.trend * inverse * step
    out[-2] = clip(-series.excursion * inverse, reach)
    out[-1] = clip(-series.level * inverse, reach) if series.touched_zero and not series.negative else 0.0


@inner
def _stride(before: float, after: float, inverse: float) -> tuple[float, float]:
    """A profile's next level and the change to it, passing over slots not yet seen."""
    return before if math.isnan(after) else after, known((after - before) * inverse)


@inner
def _ratio(series: Record, profile: float) -> float:
    """How far above or below its profile a series runs, for cycles that scale with the level."""
    usual = profile + series.anchor
    if series.negative or not usual >= 0:
        return 0.0
    return clip((series.level - usual) / (usual + series.unit), 1.5)
