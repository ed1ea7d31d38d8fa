"""What the network is told about a series. Sizes are in `unit`s, so one network serves series of any scale."""

import math

import numpy as np
from numpy import float32

from streamer.forecasting import profiles
from streamer.forecasting.calendar import DAY
from streamer.forecasting.candidates import LINEAR, LONG_CYCLE, RECENT_CYCLE, SHORT_CYCLE, USUAL_CHANGE, WIDE
from streamer.forecasting.columns import Singles
from streamer.forecasting.compiling import inner, known
from streamer.forecasting.profiles import LONG, SHORT, SPREAD
from streamer.forecasting.state import PRIMING_ROWS, RECURRENT_INPUTS, Record

INPUTS = 56
INPUT_STEP = 1 / 20
"""Inputs kept for re-priming are 8-bit multiples of this."""


@inner
def describe(series: Record, work: Record, next_step: Singles, out: Singles) -> None:
    """Fill `out` (INPUTS). `next_step` has the candidates one step ahead."""
    written = _write(_news(series, work, next_step), out, 0)
    written = _write(_character(series, work, next_step), out, written)
    _write(_track_record(series, work), out, written)
    for i in range(INPUTS):
        # Like asinh, but made of square roots, which run eight at a time.
        size = float32(2) * (np.sqrt(np.sqrt(float32(1) + float32(2) * abs(out[i]))) - float32(1))
        out[i] = np.copysign(min(size, float32(127 * INPUT_STEP)), out[i])
    kept = series.recent_inputs[(work.steps - 1) % PRIMING_ROWS]
    for i in range(RECURRENT_INPUTS):
        kept[i] = np.int32(np.rint(out[i] * float32(1 / INPUT_STEP)))


@inner
def _news(series: Record, work: Record, next_step: Singles) -> tuple[float, ...]:
    """What the recurrent layers read."""
    inverse = 1 / series.unit
    return (
        (series.excursion if series.excursion else series.change) * inverse,
        -2.0 if series.excursion else 1.0 if series.flat else 0.0,
        np.float64(next_step[LINEAR]),
        series.linear_error * inverse,
        np.float64(next_step[USUAL_CHANGE]),
        np.float64(next_step[LONG_CYCLE]),
        series.fast * inverse,
        series.middle * inverse / 2,
        series.slow * inverse / 4,
        series.median * inverse / 2,
        series.residual[SHORT] * inverse / 4,
        series.slope * inverse * 12,
        _contrast(series.volatility, series.unit),
        _contrast(series.linear_loss, series.naive_loss),
        _contrast(max(work.gap, 1.0), 1.0),
        4 / math.sqrt(series.count),
    )


@inner
def _character(series: Record, work: Record, next_step: Singles) -> tuple[float, ...]:
    inverse = 1 / series.unit
    phase = (work.time % DAY) / DAY
    return (
        series.excursion * inverse / 4,
        series.lags[1] * inverse,
        series.lags[2] * inverse,
        np.float64(next_step[WIDE]),
        np.float64(next_step[SHORT_CYCLE]),
        np.float64(next_step[RECENT_CYCLE]),
        (series.usual_residual[SHORT] - series.residual[SHORT]) * inverse / 2,
        (series.usual_residual[LONG] - series.residual[LONG]) * inverse / 2,
        series.residual[LONG] * inverse / 4,
        series.trend * inverse * 3,
        series.flat / 8 if series.moves else -2.0,
        2.0 * series.activity - 1,
        6.0 * series.steadiness - 4,
        3.0 * series.persistence,
        1.0 if work.value == 0 else 0.0,
        _contrast(series.high, -series.low),
        _contrast(series.high - series.low, 20 * series.unit) / 2,
        _contrast(abs(series.slope) * 12, series.middle_loss),
        4 * abs(phase - 0.5) - 1,
        4 * abs((phase + 0.25) % 1 - 0.5) - 1,
        1.0 if work.cadence < DAY and (work.time // DAY + 3) % 7 >= 5 else 0.0,  # the weekend
    )


@inner
def _track_record(series: Record, work: Record) -> tuple[float, ...]:
    """How each candidate has done, and how much the profiles know."""
    naive = series.naive_loss
    spread = profiles.read(series, SHORT, SPREAD, work.cadence)
    return (
        _contrast(series.recent_linear_loss, series.recent_naive_loss),
        _contrast(series.recent_line_loss, series.recent_linear_loss),
        _contrast(series.line_loss, series.linear_loss),
        _contrast(series.wide_loss, series.linear_loss),
        _contrast(series.recent_linear_loss, series.linear_loss),
        _contrast(series.median_loss, naive),
        _contrast(series.middle_loss, 2 * naive),
        _contrast(series.slow_loss, 2 * series.middle_loss),
        _contrast(series.step_loss[SHORT], naive),
        _contrast(series.step_loss[LONG], naive),
        _contrast(series.shape_loss[SHORT], series.middle_loss),
        _contrast(series.shape_loss[LONG], series.middle_loss),
        _contrast(series.level_loss[SHORT], series.slow_loss),
        _contrast(series.level_loss[LONG], series.slow_loss),
        known(_contrast(spread, series.unit)),
        known(_contrast(spread, profiles.read(series, SHORT, SPREAD, 0.0))),
        _contrast(series.period[SHORT], 96 * work.cadence) / 2,
        min(series.filled[SHORT] / max(series.slots[SHORT], 1), 30.0) / 8,
        min(series.filled[LONG] / max(series.slots[LONG], 1), 1.0),
    )


@inner
def _write(values: tuple[float, ...], out: Singles, first: int) -> int:
    for i, value in enumerate(values):
        out[first + i] = value
    return first + len(values)


@inner
def _contrast(one: float, other: float) -> float:
    """A cheap, bounded stand-in for the logarithm of a ratio."""
    return 4.0 * (one - other) / (one + other + 1e-37)
