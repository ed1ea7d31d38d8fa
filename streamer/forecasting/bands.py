"""The last loop over a batch: judge each value against the forecast before it, then make the next.

The network gives widths for two coverages. Each series corrects them by quantile tracking: a miss widens the band and
a hit narrows it, in the ratio that leaves the wanted share inside.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.forecasting import grid, hedging, tuning
from streamer.forecasting.calendar import due
from streamer.forecasting.columns import Floats, Ints, Singles
from streamer.forecasting.compiling import clip, inner, kernel
from streamer.forecasting.network import BAND_COVERAGES
from streamer.forecasting.state import PROBES, WARM_AFTER, Action, Record

_ALARM_RATE = 0.002
_LARGEST_ALLOWANCE = 30.0  # for the time since the last value
_ANOMALY_FADE = 0.9
_PROBE_STEPS = (4, 16, 96)  # longer horizons are corrected by one forecast at a time at each of these steps
_LARGEST_CORRECTION = 2.0
_LOG_NARROWEST, _LOG_WIDEST = -7.0, 12.0
_SCORE_MEMORY = 500
_LARGEST_SCORE = 100.0
_FINEST = -40
_POWERS_OF_TEN = 10.0 ** np.arange(-_FINEST + 1)


class Guesses(NamedTuple):
    """What the network gave, and the candidates that it was given."""

    change: Singles
    """(rows, h)"""
    log_widths: Singles
    """(rows, h, 4)"""
    candidates: Singles
    """(rows, h, CANDIDATES)"""


class Aim(NamedTuple):
    """The wanted coverage, and how to reach its widths from the network's."""

    coverage: float
    toward_wide: float
    log_narrowing: float

    @classmethod
    def at(cls, coverage: float) -> "Aim":
        """Above its narrower band the network's own tail is followed; below, that of a logistic distribution."""
        narrow, wide, wanted = (math.log(math.atanh(share)) for share in (*BAND_COVERAGES, coverage))
        return cls(coverage, max(0.0, (wanted - narrow) / (wide - narrow)), min(0.0, wanted - narrow))


class Answers(NamedTuple):
    """The columns of `Forecasts` that this loop fills."""

    warm: NDArray[np.bool_]
    pacer: Ints
    targets: Ints
    forecast: Floats
    lower: Floats
    upper: Floats
    anomaly: Floats
    error: Floats
    naive_error: Floats
    covered: Floats

    @classmethod
    def empty(cls, n: int, m: int, horizon: int) -> "Answers":
        per_reading = np.empty(n, np.bool_), np.empty(n, np.int64)
        return cls(*per_reading, np.empty((m, horizon), np.int64), *np.empty((3, m, horizon)), *np.empty((4, m)))

    def part(self, readings: slice, values: slice) -> "Answers":
        return Answers._make([self.warm[readings], self.pacer[readings], *(column[values] for column in self[2:])])


@kernel
def answer(
    table: Record,
    first: int,
    end: int,
    starts: Ints,
    work: Record,
    guesses: Guesses,
    aim: Aim,
    bounds: Floats,
    base: int,
    out: Answers,
) -> None:
    """For the readings from `first` to `end`.

    `bounds` has each channel's least and greatest forecast, and `base` is the batch's place of the chunk's first value.
    """
    for i in range(first, end):
        warm, pacer = True, -1
        for j in range(starts[i], starts[i + 1]):
            item = work[j]
            out.anomaly[j] = out.error[j] = out.naive_error[j] = out.covered[j] = math.nan
            if item.action == Action.SKIP.value:
                for step in range(out.forecast.shape[1]):
                    out.forecast[j, step] = out.lower[j, step] = out.upper[j, step] = math.nan
                    out.targets[j, step] = 0
                continue
            series = table[item.series]
            least, greatest = bounds[item.channel, 0], bounds[item.channel, 1]
            least = max(least, min(0.0, greatest)) if item.non_negative else least
            if item.action == Action.JUMP.value or (item.action == Action.STEP.value and item.steps > 1):
                _judge(series, item, aim.coverage, out, j)
            if item.action == Action.STEP.value:
                _forecast(series, item, guesses, aim, least, greatest, out, j)
            else:
                _hold(series, item, least, greatest, out, j)
            for step in range(out.forecast.shape[1]):
                out.targets[j, step] = due(item.time, item.cadence, step + 1) - item.utc_offset
            warm &= item.steps >= WARM_AFTER
            if pacer < 0 or (item.steps == 1, item.cadence) < (work[pacer].steps == 1, work[pacer].cadence):
                pacer = j
        out.warm[i], out.pacer[i] = warm and pacer >= 0, base + max(pacer, 0)


@inner
def _judge(series: Record, item: Record, coverage: float, out: Answers, j: int) -> None:
    resumed = not math.isnan(item.bridge) and item.bridge != item.value
    miss = item.value - (item.bridge if resumed else series.expected)
    naive = item.value - (item.bridge if resumed else series.previous)
    allowance = min(math.sqrt(max(item.gap, 1.0)), _LARGEST_ALLOWANCE)
    outside = abs(miss) / (series.above if miss > 0 else series.below)
    anomaly = abs(miss) / (allowance * (series.alarm_above if miss > 0 else series.alarm_below))
    out.anomaly[j] = np.rint(min(anomaly, 1e9) * 1000) / 1000
    if item.action == Action.JUMP.value:
        return
    error = abs(miss if resumed else naive - grid.snap(series, series.expected - series.previous))
    # Both errors are capped together, or the cap itself would look like skill.
    unit = max(item.unit, max(error, abs(naive)) / _LARGEST_SCORE)
    out.error[j], out.naive_error[j], out.covered[j] = error / unit, abs(naive) / unit, outside <= 1
    grid.learn(series, naive)
    hedging.learn(series, naive / item.unit)
    missed = _exceeds(outside)
    rate = 0.01 + 0.1 / math.sqrt(item.steps)
    series.correction = clip(series.correction + rate * (missed - (1 - coverage)), _LARGEST_CORRECTION)
    series.alarm_correction = max(0.0, min(series.alarm_correction + 0.15 * (_exceeds(anomaly) - _ALARM_RATE), 5.0))
    series.scored = min(series.scored + 1, _SCORE_MEMORY)
    series.mean_error += (out.error[j] - series.mean_error) / series.scored
    series.mean_naive_error += (out.naive_error[j] - series.mean_naive_error) / series.scored
    series.mean_covered += (1 - missed - series.mean_covered) / series.scored
    series.anomaly = max(out.anomaly[j], _ANOMALY_FADE * series.anomaly)
    tuning.learn(series, miss / item.unit)


@inner
def _forecast(
    series: Record, item: Record, guesses: Guesses, aim: Aim, least: float, greatest: float, out: Answers, j: int
) -> None:
    horizon, unit, row = out.forecast.shape[1], item.unit, item.row
    digits, scale = _digits(unit), unit * _after_gap(item.gap)
    tuned = tuning.adjust(series, guesses.change[row, 0], guesses.candidates[row, 0])
    shares = hedging.advise(series, tuned, guesses.candidates[row, 0])
    probe, near, near_correction = 0, 1, series.correction
    for step in range(1, horizon + 1):
        correction = near_correction
        if step > 1:
            far = min(_PROBE_STEPS[probe], horizon)
            correction += (series.probe_correction[probe] - near_correction) * (step - near) / (far - near)
        widths = guesses.log_widths[row, step - 1]
        below = scale * _width(widths[0], widths[2], aim.toward_wide, aim.log_narrowing + correction)
        above = scale * _width(widths[1], widths[3], aim.toward_wide, aim.log_narrowing + correction)
        network = tuned if step == 1 else guesses.change[row, step - 1]
        change = unit * hedging.blend(shares, network, guesses.candidates[row, step - 1])
        centre = max(least, min(greatest, item.value + change))
        if step == 1:
            series.expected, series.previous, series.below, series.above = centre, item.value, below, above
        elif step == min(_PROBE_STEPS[probe], horizon):
            _probe(series, probe, step, item.value, aim.coverage, centre, below, above)
            probe, near, near_correction = min(probe + 1, PROBES - 1), step, correction
        shown = max(least, min(greatest, _show(series, item.value, centre, digits)))
        out.forecast[j, step - 1] = shown
        out.lower[j, step - 1] = max(least, min(shown, _round(centre - below, digits)))
        out.upper[j, step - 1] = min(greatest, max(shown, _round(centre + above, digits)))
    # A young series knows too little of its noise to cry wolf.
    scale = unit * math.exp(series.alarm_correction) * (1 + 8 / item.steps)
    series.alarm_below = (1.3 * math.exp(min(guesses.log_widths[row, 0, 2], _LOG_WIDEST)) + 0.5) * scale
    series.alarm_above = (1.3 * math.exp(min(guesses.log_widths[row, 0, 3], _LOG_WIDEST)) + 0.5) * scale


@inner
def _hold(series: Record, item: Record, least: float, greatest: float, out: Answers, j: int) -> None:
    jumped = item.action == Action.JUMP.value
    centre = max(least, min(greatest, item.value if jumped else series.expected))
    digits = _digits(item.unit)
    shown = max(least, min(greatest, centre if jumped else _show(series, series.previous, centre, digits)))
    for step in range(out.forecast.shape[1]):
        widening = _after_gap(item.gap) * math.sqrt(step + 1) if jumped else math.sqrt(item.gap + step + 1)
        out.forecast[j, step] = shown
        out.lower[j, step] = max(least, min(shown, _round(centre - widening * series.below, digits)))
        out.upper[j, step] = min(greatest, max(shown, _round(centre + widening * series.above, digits)))


@inner
def _show(series: Record, last: float, centre: float, digits: int) -> float:
    change = grid.snap(series, centre - last)
    return _round(last + change, digits) if change else last


@inner
def _probe(
    series: Record, probe: int, step: int, value: float, coverage: float, centre: float, below: float, above: float
) -> None:
    """If this probe's forecast has come due, learn from it and set the next."""
    series.probe_wait[probe] -= 1
    if series.probe_wait[probe] > 0:
        return
    if series.probe_wait[probe] == 0:
        miss = value - series.probe_centre[probe]
        missed = _exceeds(abs(miss) / series.probe_widths[probe, int(miss > 0)])
        moved = series.probe_correction[probe] + 0.03 * math.sqrt(step) * (missed - (1 - coverage))
        series.probe_correction[probe] = clip(moved, _LARGEST_CORRECTION)
    series.probe_wait[probe], series.probe_centre[probe] = step, centre
    series.probe_widths[probe, 0], series.probe_widths[probe, 1] = below, above


@inner
def _width(narrow: float, wide: float, toward_wide: float, log_factor: float) -> float:
    return math.exp(max(_LOG_NARROWEST, min(_LOG_WIDEST, narrow + toward_wide * max(0.0, wide - narrow))) + log_factor)


@inner
def _exceeds(ratio: float) -> float:
    """Whether `ratio` is above 1, as a short ramp."""
    return 0.5 + clip(5 * (ratio - 1), 0.5)


@inner
def _after_gap(gap: float) -> float:
    return 1 + 0.25 * math.log(gap / 2) if gap > 2 else 1.0


@inner
def _digits(unit: float) -> int:
    """Decimal places that keep about six digits of a usual change. More would be noise, and cost bytes."""
    exponent = np.int64(np.float64(unit).view(np.uint64) >> np.uint64(52)) - 1023
    return max(0, min(-_FINEST, 6 - int(0.30103 * exponent)))


@inner
def _round(value: float, digits: int) -> float:
    return np.rint(value * _POWERS_OF_TEN[digits]) / _POWERS_OF_TEN[digits]
