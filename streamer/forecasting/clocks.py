"""A series' own sense of time: its cadence, and what is late or too far ahead."""

import math

from streamer.forecasting.calendar import DAY, HOUR
from streamer.forecasting.compiling import inner
from streamer.forecasting.state import GAPS, Action, Record

_LATE_RUN = 3  # this many late values in a row start a new clock
_JUMP_GAPS = 10
_SHORTEST_JUMP = 2000  # below it, a pause is a scheduler's or a network's
_OUTAGE_GAPS = 4
_FIRST_GUESS = 60_000.0


@inner
def repeats(series: Record, time: int, value: float) -> bool:
    if series.jumped and time == series.jump_time and value == series.jump_value:
        return True
    return series.steps > 0 and time == series.time and value == series.value


@inner
def is_behind(series: Record, time: int) -> bool:
    return series.steps > 0 and time < series.time


@inner
def advance(series: Record, time: int, work: Record) -> None:
    """Decide what to do with a value at `time`, and move the clock if it is to be learned."""
    work.gap = 1.0
    work.bridge = math.nan
    if math.isnan(work.value):
        work.action = Action.HOLD.value
        work.gap = max(1.0, (time - series.time) / series.cadence)
    elif series.steps == 0:
        series.cadence = float(DAY) if work.time % DAY == 0 else _FIRST_GUESS
        _take(series, time, work)
    elif _undoes_the_first_gap(series, time):
        series.time, series.gaps_seen, work.bridge = series.time - int(series.gaps[0]), 0, work.value
        _measure_gap(series, time)
        _take(series, time, work)
    elif time < series.time:
        _judge_late(series, time, work)
    elif series.jumped and time >= series.jump_time:
        work.bridge = series.jump_value
        _measure_gap(series, series.jump_time)
        work.gap = _measure_gap(series, time)
        _take(series, time, work)
    elif _is_jump(series, time):
        work.action = Action.JUMP.value
        work.gap = (time - series.time) / series.cadence
        series.jumped, series.jump_time, series.jump_value = 1, time, work.value
        series.late = 0
    else:
        work.gap = _measure_gap(series, time)
        _take(series, time, work)
    work.outage = work.gap > _OUTAGE_GAPS and series.irregularity < 0.25
    work.cadence, work.steps = series.cadence, series.steps
    work.usual_gap = series.usual_gap if series.gaps_seen >= 3 else 0.0


@inner
def _take(series: Record, time: int, work: Record) -> None:
    work.action = Action.STEP.value
    series.time, series.value = time, work.value
    series.steps += 1
    series.late = series.jumped = 0


@inner
def _judge_late(series: Record, time: int, work: Record) -> None:
    series.late = series.late + 1 if time >= series.late_time or series.late == 0 else 1
    series.late_time = time
    if series.late < _LATE_RUN:
        work.action = Action.HOLD.value
        return
    work.bridge = work.value
    work.gap = max(1.0, (series.time - time) / series.cadence)
    series.ties = 0
    _take(series, time, work)


@inner
def _is_jump(series: Record, time: int) -> bool:
    gap = (time - series.time) / (series.ties + 1)
    gaps = _JUMP_GAPS if gap < 20 * HOUR else _OUTAGE_GAPS  # a wrong date is the commonest slip
    return series.gaps_seen > 0 and gap > max(_SHORTEST_JUMP, gaps * max(series.cadence, series.usual_gap))


@inner
def _undoes_the_first_gap(series: Record, time: int) -> bool:
    """The second value had no cadence to be judged by, and this one shows that it was dated far ahead."""
    since_first = time - series.time + series.gaps[0]
    return series.steps == 2 and series.gaps[0] > 20 * HOUR and 0 < since_first < series.gaps[0] / _OUTAGE_GAPS


@inner
def _measure_gap(series: Record, time: int) -> float:
    """Learn from the gap up to `time`, and return it in cadences. Values that share a stamp share the gap."""
    if time == series.time:
        series.ties += 1
        return 1.0
    gap = (time - series.time) / (series.ties + 1)
    before = series.cadence if series.gaps_seen else gap
    series.time, series.ties = time, 0
    series.gaps[series.gaps_seen % GAPS] = gap
    series.gaps_seen += 1
    if gap != series.cadence or series.gaps_seen <= GAPS:
        series.cadence = _median_gap(series)
    if series.gaps_seen <= GAPS:
        series.usual_gap = series.cadence
    else:
        series.usual_gap += (min(gap, _JUMP_GAPS * series.usual_gap) - series.usual_gap) / 32
    series.irregularity += ((not 0.7 * before < gap < 1.4 * before) - series.irregularity) / 16
    return gap / before


@inner
def _median_gap(series: Record) -> float:
    count = min(series.gaps_seen, GAPS)
    median = math.inf
    for i in range(count):
        at_most = 0
        for j in range(count):
            at_most += series.gaps[j] <= series.gaps[i]
        if 2 * at_most >= count:
            median = min(median, series.gaps[i])
    for i in range(count if median == 28 * DAY else 0):
        if 30 * DAY <= series.gaps[i] <= 31 * DAY:  # it was February, not four weeks
            return series.gaps[i]
    return median
