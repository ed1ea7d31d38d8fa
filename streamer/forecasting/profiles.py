"""What a series usually does at each point of a short cycle and a long one: for most sensors, the day and the week.

A slot is written when the series leaves it, so the slot at hand holds earlier cycles only. Slots are 16-bit
multiples of a quantum that grows when it has to.
"""

import math

from streamer.forecasting.calendar import DAY, HOUR, WEEK, YEAR
from streamer.forecasting.compiling import clip, inner
from streamer.forecasting.state import LONG_SLOTS, SHORT_SLOTS, Record

SHORT, LONG = 0, 1
LEVEL, RECENT_LEVEL, CHANGE, SPREAD = range(4)  # the short cycle's tracks; the long one has only the first
_LONG_QUANTUM = 4
_UNSEEN = -32768
_SLOT_COUNTS = (1, 2, 3, 4, 6, 7, 8, 12, 24, 26, 48, 52, 60, 72, 96, 120, SHORT_SLOTS)


@inner
def lay_out(series: Record, work: Record) -> None:
    """Fit the cycles to the cadence, once it is known and whenever it has changed for good."""
    spacing = series.spacing
    slower, faster = min(work.cadence, work.usual_gap), max(work.cadence, work.usual_gap)
    if work.usual_gap == 0 or (slower < 1.8 * spacing and faster > spacing / 1.8):
        series.spacing_held = work.time
        return
    # A burst of readings must not cost what weeks have taught.
    learned = spacing and series.filled[SHORT] > series.slots[SHORT]
    if learned and abs(work.time - series.spacing_held) < series.period[SHORT]:
        return
    cadence = series.spacing = work.cadence
    short, long = _cycles(cadence)
    slots = 1
    for count in _SLOT_COUNTS:
        if count * cadence < 1.06 * short:
            slots = count
    if spacing and short == series.period[SHORT] and slots == series.slots[SHORT]:
        return
    series.period[SHORT], series.period[LONG] = short, long
    series.slots[SHORT] = slots
    series.slots[LONG] = 52 if short == WEEK else min(LONG_SLOTS, int(slots * long / short + 0.5))
    series.origin, series.anchor = work.time, series.level
    series.short[:] = _UNSEEN
    series.long[:] = _UNSEEN
    series.quanta[:] = 1e-35
    series.filled[:] = 0
    series.visits[:] = 0


@inner
def _cycles(cadence: float) -> tuple[float, float]:
    if cadence < 26_000:
        return float(HOUR), float(DAY)
    if cadence < 0.7 * DAY:
        return float(DAY), float(WEEK)
    return float(WEEK) if cadence <= 4 * DAY else YEAR, YEAR


@inner
def learn(series: Record, time: int, change: float, rate: float) -> None:
    """Take in the series' new level. `rate` is how fast the running losses move."""
    if series.spacing == 0:
        return
    level = series.level - series.anchor
    for cycle in range(2):
        turns = (time - series.origin) / series.period[cycle] + 0.5 / series.slots[cycle]
        position = (turns - math.floor(turns)) * series.slots[cycle]
        slot = min(int(position), series.slots[cycle] - 1)
        if slot != series.slot[cycle] and series.visits[cycle]:
            _close_slot(series, cycle)
        if series.visits[cycle] == 0:
            series.sums[cycle, 0] = series.sums[cycle, 1] = series.sums[cycle, 2] = 0
        series.slot[cycle], series.position[cycle] = slot, position - 0.5
        series.visits[cycle] += 1
        series.sums[cycle, 0] += level
        series.sums[cycle, 1] += change
        series.sums[cycle, 2] += abs(change)

        residual = level - read(series, cycle, LEVEL, 0.0)
        if math.isnan(residual):
            series.residual[cycle] = series.usual_residual[cycle] = 0
            series.shape_loss[cycle], series.level_loss[cycle] = series.middle_loss, series.slow_loss
        else:
            series.residual[cycle] = residual
            series.usual_residual[cycle] += (residual - series.usual_residual[cycle]) / 12
            series.shape_loss[cycle] += rate * (abs(residual - series.usual_residual[cycle]) - series.shape_loss[cycle])
            series.level_loss[cycle] += rate * (abs(residual) - series.level_loss[cycle])
        series.step_loss[cycle] += rate * (abs(change - series.seasonal_step[cycle]) - series.step_loss[cycle])


@inner
def read(series: Record, cycle: int, track: int, ahead: float) -> float:
    """A track's value `ahead` milliseconds after the last value, or NaN where it has not been seen."""
    slots = series.slots[cycle]
    if series.spacing == 0:
        return math.nan
    per_millisecond = slots / series.period[cycle]
    position = series.position[cycle] + ahead * per_millisecond
    # Where several values share a slot, follow the slope to the next; the one behind already holds this cycle.
    sloped = track <= RECENT_LEVEL and series.spacing * per_millisecond < 0.7
    slot = max(series.slot[cycle], int(position if sloped else position + 0.5))
    here = _stored(series, cycle, track, slot if slot < slots else slot % slots)
    if not sloped:
        return here
    return here + (position - slot) * (
        _stored(series, cycle, track, slot + 1 if slot + 1 < slots else (slot + 1) % slots) - here
    )


@inner
def _stored(series: Record, cycle: int, track: int, slot: int) -> float:
    count = series.short[slot, track] if cycle == SHORT else series.long[slot, 0]
    return math.nan if count == _UNSEEN else count * series.quanta[track if cycle == SHORT else _LONG_QUANTUM]


@inner
def _close_slot(series: Record, cycle: int) -> None:
    slot, visits = series.slot[cycle], series.visits[cycle]
    level = series.sums[cycle, 0] / visits
    mean = 1 / (1 + series.filled[cycle] // series.slots[cycle])
    # Once a few cycles agree, one odd day moves them only so far.
    reach = math.inf if mean > 0.4 else 3.0 * series.level_loss[cycle] + series.unit
    if cycle == LONG:
        _blend(series.long, series.quanta, _LONG_QUANTUM, slot, 0, level, max(mean, 0.12), reach)
    else:
        change, spread = series.sums[cycle, 1] / visits, series.sums[cycle, 2] / visits
        usual = _stored(series, SHORT, SPREAD, slot)
        change_reach = math.inf if mean > 0.4 or math.isnan(usual) else usual + 0.2 * series.unit
        _blend(series.short, series.quanta, LEVEL, slot, LEVEL, level, max(mean, 0.07), reach)
        _blend(series.short, series.quanta, RECENT_LEVEL, slot, RECENT_LEVEL, level, max(mean, 0.3), math.inf)
        _blend(series.short, series.quanta, CHANGE, slot, CHANGE, change, max(mean, 0.05), change_reach)
        _blend(series.short, series.quanta, SPREAD, slot, SPREAD, spread, max(mean, 0.12), math.inf)
    series.filled[cycle] = min(series.filled[cycle] + 1, 1_000_000)
    series.visits[cycle] = 0


@inner
def _blend(
    table: Record, quanta: Record, quantum: int, slot: int, track: int, value: float, rate: float, reach: float
) -> None:
    if table[slot, track] != _UNSEEN:
        old = table[slot, track] * quanta[quantum]
        value = old + rate * clip(value - old, reach)
    if abs(value) > 32000 * quanta[quantum]:
        coarser = abs(value) / 20000
        for other in range(len(table)):
            if table[other, track] != _UNSEEN:
                table[other, track] = math.floor(table[other, track] * quanta[quantum] / coarser + 0.5)
        quanta[quantum] = coarser
    table[slot, track] = math.floor(value / quanta[quantum] + 0.5)
