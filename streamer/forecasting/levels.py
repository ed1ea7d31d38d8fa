"""How a series learns one value: its scale, its averages, and what to make of an outlier."""

import math

from streamer.forecasting import linear, profiles
from streamer.forecasting.compiling import clip, inner
from streamer.forecasting.state import Record

FAST_RATE = 1 / 3
MIDDLE_RATE = 1 / 12
_LONGER_RATE = 1 / 40
_SLOW_RATE = 1 / 200
_LOSS_RATE = 1 / 150
_UNIT_RATE = 1 / 64
_SMALLEST_UNIT = 1e-30
LARGEST_CHANGE = 10.0  # in units, as the learners see it


@inner
def learn(series: Record, work: Record, scratch: Record) -> None:
    value = work.value
    if series.count == 0:
        _start(series, value)
        return
    if not math.isnan(work.bridge):
        _resume(series, work.bridge)
    elif work.outage:
        _resume(series, series.level + (value - series.level) * (1 - 1 / work.gap))

    if series.excursion and abs(value - series.level - series.excursion) < abs(value - series.level):
        _follow_shift(series)
    elif series.excursion == 0 and _is_outlier(series, value - series.level):
        series.excursion = value - series.level
        return
    # An envelope that gives way to each spike lets regular ones become ordinary.
    room = series.high - series.low
    series.high = max(series.high, min(series.excursion, series.high + room))
    series.low = min(series.low, max(series.excursion, series.low - room))
    series.excursion = 0

    change = value - series.level
    series.level = value
    series.count += 1
    series.negative |= value < 0
    series.touched_zero |= value == 0
    _learn_change(series, change, work, scratch)
    if series.count <= 8:
        _undo_false_start(series)


@inner
def along_line(series: Record, step: int) -> float:
    """The change to a straight line through the recent values, which the middle average trails by a known time."""
    return series.middle + series.slope * (step + 1 / MIDDLE_RATE - 1)


@inner
def _start(series: Record, value: float) -> None:
    series.level, series.count = value, 1
    series.negative, series.touched_zero = value < 0, value == 0
    series.moves = series.flat = 0
    series.unit = max(0.01 * abs(value), _SMALLEST_UNIT) if value else 0.01  # a guess, until the first move
    series.change = series.trend = series.slope = series.volatility = series.persistence = 0
    series.fast = series.middle = series.longer = series.slow = series.median = series.high = series.low = 0
    series.spacing = series.period[profiles.SHORT] = 0
    linear.reset(series)


@inner
def _undo_false_start(series: Record) -> None:
    """A spike among the first values set the scale, and nothing could tell then. Start again without it."""
    if series.count < 4 or series.lags[0] == 0 or series.lags[1] == 0:
        return
    recent = max(abs(series.lags[0]), abs(series.lags[1]))
    if series.unit > 10 * recent:
        _start(series, series.level)
        series.unit, series.moves = max(recent, _SMALLEST_UNIT), 1


@inner
def _resume(series: Record, value: float) -> None:
    """Go on from `value` after a break, whose change is no step's and so teaches nothing."""
    moved = value - series.level
    series.level, series.excursion = value, 0
    series.negative |= value < 0
    series.slow -= moved
    series.high, series.low = max(series.high - moved, 0), min(series.low - moved, 0)


@inner
def _is_outlier(series: Record, change: float) -> bool:
    margin = series.high - series.low + (6 if series.moves >= 4 else 50) * series.unit
    return not series.low - margin < change < series.high + margin


@inner
def _follow_shift(series: Record) -> None:
    """The outlier has lasted: move the level, and with it all that is measured from the level."""
    shift = series.excursion
    if series.count == 1:  # it is the first value that was odd
        _start(series, series.level + shift)
        series.excursion = 0
        return
    series.level += shift
    series.anchor += shift
    series.high, series.low = max(series.high - shift, series.high), min(series.low - shift, series.low)
    series.excursion = 0


@inner
def _learn_change(series: Record, change: float, work: Record, scratch: Record) -> None:
    age = 1 / (series.count - 1)
    if change:
        series.moves = min(series.moves + 1, 1_000_000)
        rate = max(_UNIT_RATE, 1 / series.moves)
        size = abs(change) if series.moves < 4 else min(abs(change), 8 * max(series.unit, series.volatility))
        series.unit = max((1 - rate) * series.unit + rate * size, _SMALLEST_UNIT)
        series.steadiness += rate * (min(size / series.unit, 1) - series.steadiness)
    series.flat = 0 if change else min(series.flat + 1, 1000)
    tame = clip(change, LARGEST_CHANGE * max(series.unit, series.volatility))

    rate, recent_rate = max(_LOSS_RATE, age), max(0.1, age)
    series.linear_error = tame - series.linear_forecast
    series.naive_loss += rate * (abs(tame) - series.naive_loss)
    series.linear_loss += rate * (abs(series.linear_error) - series.linear_loss)
    series.wide_loss += rate * (abs(tame - series.wide_forecast) - series.wide_loss)
    series.median_loss += rate * (abs(change - series.median) - series.median_loss)
    off_line = abs(clip(change - along_line(series, 1), LARGEST_CHANGE * series.unit))
    series.line_loss += rate * (off_line - series.line_loss)
    series.recent_line_loss += recent_rate * (off_line - series.recent_line_loss)
    series.recent_naive_loss += recent_rate * (abs(tame) - series.recent_naive_loss)
    series.recent_linear_loss += recent_rate * (abs(series.linear_error) - series.recent_linear_loss)
    linear.learn(series, tame, scratch)

    agreement = math.copysign(1, tame) * math.copysign(1, series.change) if tame and series.change else 0.0
    series.persistence += max(1 / 64, age) * (agreement - series.persistence)
    series.activity += max(1 / 32, age) * ((change != 0) - series.activity)
    series.volatility += max(1 / 4, age) * (abs(tame) - series.volatility)
    series.trend += max(1 / 24, age) * (clip(change, 3 * series.unit) - series.trend)
    series.change = change
    linear.push(series.lags, tame)
    _move_averages(series, change)
    series.middle_loss += rate * (abs(series.middle) - series.middle_loss)
    series.slow_loss += rate * (abs(series.slow) - series.slow_loss)

    profiles.lay_out(series, work)
    profiles.learn(series, work.time, change, rate)


@inner
def _move_averages(series: Record, change: float) -> None:
    age = 1 / series.count
    series.slope += max(1 / 20, age) * (clip(MIDDLE_RATE * (change - series.middle), 3 * series.unit) - series.slope)
    series.longer = _settle((series.longer - change) * (1 - max(_LONGER_RATE, age)), series.unit)
    series.fast = _settle((series.fast - change) * (1 - max(FAST_RATE, age)), series.unit)
    series.middle = _settle((series.middle - change) * (1 - max(MIDDLE_RATE, age)), series.unit)
    series.slow = _settle((series.slow - change) * (1 - max(_SLOW_RATE, age)), series.unit)
    median = series.median - change
    series.median = median - clip(median, max(0.08, age) * min(series.median_loss, abs(median) + series.unit))
    series.high = max(series.high - change - (series.high - series.low) / 4000, 0)
    series.low = min(series.low - change + (series.high - series.low) / 4000, 0)


@inner
def _settle(distance: float, unit: float) -> float:
    return distance if abs(distance) > 1e-6 * unit else 0.0
