"""The first loop over a batch: which series each value belongs to, and whether its reading is taken."""

import math
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamer.forecasting import clocks
from streamer.forecasting.calendar import DAY, utc_offsets
from streamer.forecasting.columns import NOWHERE, Floats, Ints, Outcome, Readings
from streamer.forecasting.compiling import inner, kernel
from streamer.forecasting.state import CLOCK_BLOCK, FINGERPRINTS, LABEL_BYTES, NONE, Action, Record

NEVER = 2**62
_LONGEST_TICK = 2 * DAY
LARGEST_VALUE = 1e30  # beyond it lie only sentinels, such as float32's largest


class Arrivals(NamedTuple):
    """`Readings`, with table slots for the streams' names."""

    slot: Ints
    time: Ints
    utc_offset: Ints
    offset: Ints
    place: Ints
    record_time: Ints
    starts: Ints
    channel: Ints
    value: Floats

    @classmethod
    def of(cls, readings: Readings, slots: Ints, zone: ZoneInfo) -> "Arrivals":
        timing = readings.time, utc_offsets(readings.time, zone), readings.offset, readings.index, readings.record_time
        columns = slots, *timing, readings.starts, readings.channel, readings.value
        # A read-only array, as data frames lend them, would make numba compile every loop again.
        return cls._make(column if column.flags.carray else column.copy() for column in columns)

    def part(self, readings: slice) -> tuple["Arrivals", slice]:
        """Those readings, and where their values lie."""
        starts = self.starts[readings.start : readings.stop + 1]
        values = slice(int(starts[0]), int(starts[-1]))
        own = [column[readings] for column in self[:6]]
        return Arrivals._make([*own, starts - starts[0], self.channel[values], self.value[values]]), values


class Naming(NamedTuple):
    """Each channel's key and label."""

    keys: NDArray[np.uint64]
    labels: NDArray[np.uint8]


class Tables(NamedTuple):
    streams: Record
    series: Record
    partition: Record
    counts: Record


class Limits(NamedTuple):
    channels: int
    series: int
    idle: int
    idle_after_one: int


@kernel
def admit(
    batch: Arrivals,
    naming: Naming,
    tables: Tables,
    limits: Limits,
    work: Record,
    outcome: NDArray[np.uint8],
    first: int,
    end: int,
) -> int:
    """Fill `work` (m) and `outcome` (n) from reading `first`. Returns `end`, or the reading it needs more room for."""
    partition, counts = tables.partition[0], tables.counts[0]
    for i in range(first, end):
        if counts.slots_used + batch.starts[i + 1] - batch.starts[i] > len(tables.series):
            return i
        stream = tables.streams[batch.slot[i]]
        offset = batch.offset[i]
        if offset != NOWHERE:
            if batch.place[i] <= 0:
                _tick(partition, batch.record_time[i])
            if stream.series and (offset, batch.place[i]) <= (stream.offset, stream.index):
                outcome[i] = Outcome.REPLAYED.value
                continue
            if stream.series and partition.clock > stream.expires:
                forget(stream, tables)
        outcome[i] = _admit_reading(i, batch, naming, stream, tables, limits, work)
        if stream.series:
            _note_activity(i, batch, stream, partition, limits, work)
            counts.changed += 1 - stream.changed
            stream.changed = 1
    return end


@inner
def forget(stream: Record, tables: Tables) -> None:
    """Empty a stream. Its series' slots are reclaimed later, since the batch at hand may still use them."""
    slot = stream.first_series
    for _ in range(stream.series):
        tables.series[slot].stream = NONE
        slot = tables.series[slot].next
    tables.counts[0].series -= stream.series
    stream.series = stream.readings = 0
    stream.fingerprints[:] = 0


@inner
def _find(stream: Record, series: Record, key: int, start: int) -> int:
    """The slot of a stream's series, or NONE. The chain is a ring, so channels that keep their order cost one step."""
    for _ in range(stream.series):
        if series[start].key == key:
            return start
        start = series[start].next
    return NONE


@inner
def _tick(partition: Record, record_time: int) -> None:
    """The partition's clock follows the lower quartile of each block of records, a few days at a time at most.

    So neither dead clocks nor wild ones move it, short of a flood from one.
    """
    times, place = partition.record_times, partition.gathered
    while place and times[place - 1] > record_time:
        times[place] = times[place - 1]
        place -= 1
    times[place] = record_time
    partition.gathered = (partition.gathered + 1) % CLOCK_BLOCK
    if partition.gathered == 0:
        farthest = partition.clock + _LONGEST_TICK if partition.clock else NEVER
        partition.clock = max(partition.clock, min(times[CLOCK_BLOCK // 4], farthest))


@inner
def _admit_reading(
    i: int, batch: Arrivals, naming: Naming, stream: Record, tables: Tables, limits: Limits, work: Record
) -> int:
    series, time = tables.series, batch.time[i]
    first, end = batch.starts[i], batch.starts[i + 1]
    present = known = new = repeated = behind = 0
    fingerprint = _mix(np.uint64(time))
    cursor = int(stream.first_series)
    for j in range(first, end):
        key = naming.keys[batch.channel[j]]
        value = batch.value[j] if abs(batch.value[j]) <= LARGEST_VALUE else math.nan
        slot = _find(stream, series, key, cursor)
        work[j].value, work[j].series, work[j].time = value, slot, time + batch.utc_offset[i]
        work[j].channel, work[j].utc_offset = batch.channel[j], batch.utc_offset[i]
        if not math.isnan(value):
            present += 1
            new += slot == NONE
            fingerprint += _mix(key ^ np.float64(value).view(np.uint64))
        if slot != NONE:
            cursor = int(series[slot].next)
            known += 1
            repeated += clocks.repeats(series[slot], time, value)
            behind += clocks.is_behind(series[slot], time)

    mark = np.uint32(fingerprint >> np.uint64(32))
    if known + new == 0:
        return Outcome.EMPTY.value
    if 0 < present == repeated or ((behind > 0 or present == 0) and _was_seen(stream, mark)):
        return Outcome.DUPLICATE.value
    if new and stream.series + new > limits.channels:
        return Outcome.TOO_MANY_CHANNELS.value
    if new and tables.counts[0].series + new > limits.series:
        return Outcome.TOO_MANY_SERIES.value

    taken = 0
    last = int(stream.first_series)
    for j in range(first, end):
        if work[j].series == NONE and not math.isnan(work[j].value):
            work[j].series = _start_series(naming, batch.channel[j], batch.slot[i], last, tables)
        if work[j].series != NONE:
            last = int(work[j].series)
            clocks.advance(series[last], time, work[j])
            taken += work[j].action != Action.HOLD.value
    if present and not taken:
        for j in range(first, end):
            work[j].action = Action.SKIP.value
        return Outcome.LATE.value
    stream.fingerprints[stream.readings % FINGERPRINTS] = mark
    stream.readings += 1
    return Outcome.FORECAST.value


@inner
def _start_series(naming: Naming, channel: int, owner: int, after: int, tables: Tables) -> int:
    counts, stream = tables.counts[0], tables.streams[owner]
    slot = counts.slots_used
    series = tables.series[slot]
    series.key, series.stream = naming.keys[channel], owner
    for byte in range(LABEL_BYTES):
        series.label[byte] = naming.labels[channel, byte]
    if stream.series:
        series.next = tables.series[after].next
        tables.series[after].next = slot
    else:
        stream.first_series = series.next = slot
        stream.offset = stream.index = NOWHERE
        stream.expires = NEVER
    stream.series += 1
    counts.series += 1
    counts.slots_used += 1
    return slot


@inner
def _note_activity(i: int, batch: Arrivals, stream: Record, partition: Record, limits: Limits, work: Record) -> None:
    if batch.offset[i] == NOWHERE:
        return
    stream.offset, stream.index = batch.offset[i], batch.place[i]
    patience = limits.idle
    for j in range(batch.starts[i], batch.starts[i + 1]):
        patience = max(patience, int(min(10 * work[j].cadence, 1e15)))
    if stream.readings == 1:
        # A bare date may be the first of a weekly, monthly or quarterly series.
        dated = (batch.time[i] + batch.utc_offset[i]) % DAY == 0
        patience = max(limits.idle, 100 * DAY) if dated else min(limits.idle, limits.idle_after_one)
    stream.expires = max(partition.clock, min(batch.record_time[i], NEVER)) + patience


@inner
def _was_seen(stream: Record, mark: np.uint32) -> bool:
    seen = False
    for earlier in range(FINGERPRINTS):
        seen |= stream.fingerprints[earlier] == mark
    return seen


@inner
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ (bits >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
