"""The second loop over a batch: what the network reads, and the candidate changes that it weighs.

Everything is in the series' `unit`s, so one network serves series of any size.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from streamer.forecasting import levels, linear, profiles
from streamer.forecasting.admission import Tables, find
from streamer.forecasting.columns import Ints
from streamer.forecasting.compiling import clip, inner, kernel
from streamer.forecasting.profiles import CHANGE, LEVEL, LONG, RECENT_LEVEL, SHORT, SPREAD
from streamer.forecasting.state import (
    LAGS,
    NONE,
    PRIMING_ROWS,
    RECURRENT_INPUTS,
    REGRESSORS,
    WARM_AFTER,
    Action,
    Record,
)

Singles = NDArray[np.float32]

INPUTS = 48
CANDIDATES = 24
LEADERS = 3
LEADER_LAGS = 8
LEADER_INPUTS = LEADER_LAGS + 2
INPUT_STEP = 1 / 20
"""Inputs kept for re-priming are 8-bit multiples of this."""
_OWN_LAGS = 6


class Features(NamedTuple):
    inputs: Singles
    """(rows, INPUTS) The recurrent layers read the first RECURRENT_INPUTS, and the head reads all."""
    candidates: Singles
    """(rows, steps, CANDIDATES)"""
    leaders: Singles
    """(rows, LEADERS * LEADER_INPUTS) What the channels that lead this one just did. No columns if none do."""


@kernel
def compute(
    tables: Tables, starts: Ints, work: Record, leaders: Record, steps: Ints, out: Features, scratch: Singles
) -> None:
    """Learn each value whose action is STEP and fill its row of `out`.

    `leaders` (m, LEADERS or 0) has the keys of each value's leading channels, `steps` the rising steps ahead to make
    candidates for, and `scratch` the shape (2, LAGS).
    """
    for i in range(len(starts) - 1):
        for j in range(starts[i], starts[i + 1]):
            if work[j].action == Action.STEP.value:
                series, row = tables.series[work[j].series], work[j].row
                levels.learn(series, work[j], scratch[0])
                _look_ahead(series, work[j].cadence, steps, out.candidates[row], scratch)
                _describe(series, work[j], out.candidates[row, 0], out.inputs[row])
            if work[j].action != Action.SKIP.value:
                series = tables.series[work[j].series]
                sure = series.touched_zero or series.count >= WARM_AFTER
                work[j].unit, work[j].non_negative = series.unit, sure and not (series.negative or work[j].value < 0)
        # Only now has every channel of the reading been learned.
        for j in range(starts[i], starts[i + 1] if leaders.shape[1] else 0):
            if work[j].action == Action.STEP.value:
                _read_leaders(tables, tables.series[work[j].series], leaders[j], out.leaders[work[j].row])


@inner
def _look_ahead(series: Record, cadence: float, steps: Ints, out: Singles, scratch: Singles) -> None:
    """Walk the linear learners and the profiles forward, and write the candidates at each of `steps`."""
    inverse = 1 / series.unit
    lags, regressors = scratch[0], scratch[1]
    for i in range(LAGS):
        lags[i] = series.lags[i] * float32(inverse)
    short = profiles.read(series, SHORT, LEVEL, 0.0)
    recent = profiles.read(series, SHORT, RECENT_LEVEL, 0.0)
    long = profiles.read(series, LONG, LEVEL, 0.0)
    short_ratio, long_ratio = _ratio(series, short), _ratio(series, long)
    last_usual, last_long_step = series.seasonal_step[SHORT] * inverse, series.seasonal_step[LONG] * inverse
    fast, middle = series.fast * inverse, series.middle * inverse
    residual = series.residual[SHORT] * inverse
    linear_sum = wide_sum = usual_sum = short_sum = recent_sum = long_sum = 0.0
    written = 0
    for step in range(1, steps[-1] + 1):
        ahead = step * cadence
        usual = _known(profiles.read(series, SHORT, CHANGE, ahead) * inverse)
        short, short_step = _stride(short, profiles.read(series, SHORT, LEVEL, ahead), inverse)
        recent, recent_step = _stride(recent, profiles.read(series, SHORT, RECENT_LEVEL, ahead), inverse)
        long, long_step = _stride(long, profiles.read(series, LONG, LEVEL, ahead), inverse)
        wide = clip(linear.dot(series.wide_weights, lags, LAGS), levels.LARGEST_CHANGE)

        for i in range(_OWN_LAGS):
            regressors[i] = lags[i]
        others = (
            wide,
            usual,
            recent_step,
            long_step,
            last_usual,
            last_long_step,
            fast,
            middle / 3,
            -residual / 8,
            series.trend * inverse,
        )
        for i in range(REGRESSORS - _OWN_LAGS):
            regressors[_OWN_LAGS + i] = clip(others[i], levels.LARGEST_CHANGE)
        change = clip(linear.dot(series.weights, regressors, REGRESSORS), levels.LARGEST_CHANGE)
        if step == 1:
            for i in range(REGRESSORS):
                series.regressors[i] = regressors[i]
            series.linear_forecast, series.wide_forecast = change * series.unit, wide * series.unit
            series.seasonal_step[SHORT], series.seasonal_step[LONG] = usual * series.unit, long_step * series.unit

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
            residual += change - short_step
            last_usual, last_long_step = usual, long_step


@inner
def _write_candidates(series: Record, step: int, walked: tuple[float, ...], out: Singles) -> None:
    inverse = 1 / series.unit
    reach = 20.0 + 4 * step  # a far-off average is no nearer for being farther
    standing = (
        clip(-series.residual[SHORT] * inverse, reach),
        clip(-series.residual[LONG] * inverse, reach),
        clip((series.usual_residual[SHORT] - series.residual[SHORT]) * inverse, reach),
        clip((series.usual_residual[LONG] - series.residual[LONG]) * inverse, reach),
        clip(series.change * inverse, reach),
        clip(series.fast * inverse, reach),
        clip(series.middle * inverse, reach),
        clip(series.slow * inverse, reach),
        clip(series.median * inverse, reach),
        series.trend * inverse * step,
        clip(-series.excursion * inverse, reach),
        1.0,
        clip(series.longer * inverse, reach),
        series.slope * inverse * (step + 12),
        clip(series.lags[1] * inverse, reach),
        clip(-series.level * inverse, reach) if series.touched_zero and not series.negative else 0.0,
    )
    for i in range(len(walked)):
        out[i] = clip(walked[i], 1000.0)
    for i in range(len(standing)):
        out[len(walked) + i] = standing[i]


@inner
def _describe(series: Record, work: Record, next_step: Singles, out: Singles) -> None:
    inverse, naive = 1 / series.unit, series.naive_loss
    spread = profiles.read(series, SHORT, SPREAD, work.cadence)
    spread_now = profiles.read(series, SHORT, SPREAD, 0.0)
    phase = (work.time % 86_400_000) / 86_400_000
    recurrent = (
        (series.excursion if series.excursion else series.change) * inverse,
        -2.0 if series.excursion else 1.0 if series.flat else 0.0,
        np.float64(next_step[0]),
        series.linear_error * inverse,
        np.float64(next_step[2]),
        np.float64(next_step[5]),
        series.fast * inverse,
        series.middle * inverse / 2,
        series.slow * inverse / 4,
        series.median * inverse / 2,
        series.residual[SHORT] * inverse / 4,
        series.slope * inverse * 12,
        _contrast(series.volatility, series.unit),
        _contrast(series.linear_loss, naive),
        _contrast(max(work.gap, 1.0), 1.0),
        4 / math.sqrt(series.count),
    )
    circumstances = (
        series.residual[LONG] * inverse / 4,
        series.lags[1] * inverse,
        np.float64(next_step[1]),
        np.float64(next_step[3]),
        np.float64(next_step[4]),
        np.float64(next_step[10]) / 2,
        np.float64(next_step[11]) / 2,
        series.trend * inverse * 3,
        series.flat / 8 if series.moves else -2.0,
        2.0 * series.activity - 1,
        6.0 * series.steadiness - 4,
        3.0 * series.persistence,
        1.0 if work.value == 0 else 0.0,
        _contrast(abs(series.slope) * 12, series.middle_loss),
        _contrast(series.high, -series.low),
        _contrast(series.recent_linear_loss, series.recent_naive_loss),
    )
    track_record = (
        _contrast(series.wide_loss, naive),
        _contrast(series.median_loss, naive),
        _contrast(series.middle_loss, 2 * naive),
        _contrast(series.slow_loss, 2 * series.middle_loss),
        _contrast(series.step_loss[SHORT], naive),
        _contrast(series.step_loss[LONG], naive),
        _contrast(series.shape_loss[SHORT], series.middle_loss),
        _contrast(series.shape_loss[LONG], series.middle_loss),
        _contrast(series.level_loss[SHORT], series.slow_loss),
        _contrast(series.level_loss[LONG], series.slow_loss),
        _known(_contrast(spread, series.unit)),
        _known(_contrast(spread, spread_now)),
        _contrast(series.period[SHORT], 96 * work.cadence) / 2,
        min(series.filled[SHORT] / max(series.slots[SHORT], 1), 40.0) / 8,
        4 * abs(phase - 0.5) - 1,
        4 * abs((phase + 0.25) % 1 - 0.5) - 1,
    )
    for i in range(RECURRENT_INPUTS):
        out[i], out[RECURRENT_INPUTS + i], out[2 * RECURRENT_INPUTS + i] = (
            recurrent[i],
            circumstances[i],
            track_record[i],
        )
    for i in range(INPUTS):
        # Like asinh, but made of square roots, which run eight at a time.
        size = float32(2) * (np.sqrt(np.sqrt(float32(1) + float32(2) * abs(out[i]))) - float32(1))
        out[i] = np.copysign(min(size, float32(127 * INPUT_STEP)), out[i])
    kept = series.recent_inputs[(work.steps - 1) % PRIMING_ROWS]
    for i in range(RECURRENT_INPUTS):
        kept[i] = np.int32(np.rint(out[i] * float32(1 / INPUT_STEP)))


@inner
def _read_leaders(tables: Tables, follower: Record, keys: Record, out: Singles) -> None:
    for place in range(LEADERS):
        slot = find(tables.streams[follower.stream], tables.series, keys[place], np.int64(follower.next))
        if keys[place] == 0 or slot == NONE or tables.series[slot].count == 0:
            continue
        leader, first = tables.series[slot], place * LEADER_INPUTS
        for lag in range(LEADER_LAGS):
            out[first + lag] = clip(leader.lags[lag] / leader.unit, levels.LARGEST_CHANGE)
        out[first + LEADER_LAGS] = leader.linear_forecast / leader.unit
        out[first + LEADER_LAGS + 1] = clip(leader.middle / leader.unit / 3, levels.LARGEST_CHANGE)


@inner
def _stride(before: float, after: float, inverse: float) -> tuple[float, float]:
    """A profile's next level and the change to it, passing over slots not yet seen."""
    return before if math.isnan(after) else after, _known((after - before) * inverse)


@inner
def _ratio(series: Record, profile: float) -> float:
    """How far above or below its profile a series runs, for cycles that scale with the level."""
    usual = profile + series.anchor
    if series.negative or not usual >= 0:
        return 0.0
    return clip((series.level - usual) / (usual + series.unit), 1.5)


@inner
def _contrast(one: float, other: float) -> float:
    """A cheap, bounded stand-in for the logarithm of a ratio."""
    return 4.0 * (one - other) / (one + other + 1e-37)


@inner
def _known(value: float) -> float:
    return 0.0 if math.isnan(value) else value
