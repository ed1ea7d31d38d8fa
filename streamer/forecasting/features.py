"""The second loop over a batch: each value is learned, and described for the network."""

from typing import NamedTuple

import numpy as np

from streamer.forecasting import levels
from streamer.forecasting.candidates import CANDIDATES, look_ahead
from streamer.forecasting.columns import Ints, Singles
from streamer.forecasting.compiling import clip, inner, kernel
from streamer.forecasting.inputs import INPUTS, describe
from streamer.forecasting.state import BUSY_BYTES, WARM_AFTER, Action, Record
from streamer.forecasting.vectors import prefetch

LEADERS = 3
LEADER_LAGS = 8
LEADER_INPUTS = LEADER_LAGS + 2
_THIRD = BUSY_BYTES // 3


class Features(NamedTuple):
    inputs: Singles
    """(rows, INPUTS) The recurrent layers read the first RECURRENT_INPUTS, and the head reads all."""
    candidates: Singles
    """(rows, steps, CANDIDATES)"""
    leaders: Singles
    """(rows, LEADERS * LEADER_INPUTS) What the channels that lead this one just did. No columns if none do."""
    channel: Ints
    """(rows) The model's place for the row's channel."""

    @classmethod
    def empty(cls, rows: int, steps: int, leaders: int) -> "Features":
        inputs, candidates = np.empty((rows, INPUTS), np.float32), np.empty((rows, steps, CANDIDATES), np.float32)
        return cls(inputs, candidates, np.zeros((rows, leaders * LEADER_INPUTS), np.float32), np.empty(rows, np.int64))


@kernel
def compute(
    table: Record,
    starts: Ints,
    work: Record,
    places: Ints,
    leaders: Record,
    steps: Ints,
    out: Features,
    scratch: Singles,
) -> None:
    """Learn each value whose action is STEP and fill its row of `out`.

    `places` and `leaders` are those of `Channels`, and `steps` the rising steps ahead to make candidates for.
    """
    for i in range(len(starts) - 1):
        for j in range(starts[i], starts[i + 1]):
            if work[j].action == Action.STEP.value:
                series, row = table[work[j].series], work[j].row
                out.channel[row] = places[work[j].channel]
                # A fleet's state is far larger than the cache. Asked for all at once, memory would stall the loop.
                coming = table[max(0, work[min(j + 2, starts[-1] - 1)].series)]
                prefetch(coming, 0, _THIRD)
                levels.learn(series, work[j], scratch[0])
                prefetch(coming, 1, _THIRD)
                look_ahead(series, work[j].cadence, steps, out.candidates[row], scratch)
                prefetch(coming, 2, _THIRD)
                describe(series, work[j], out.candidates[row, 0], out.inputs[row])
            if work[j].action != Action.SKIP.value:
                series = table[work[j].series]
                sure = series.touched_zero or series.count >= WARM_AFTER
                work[j].unit, work[j].non_negative = series.unit, sure and not (series.negative or work[j].value < 0)
        # Only now has every channel of the reading been learned.
        for j in range(starts[i], starts[i + 1] if leaders.shape[1] else 0):
            if work[j].action == Action.STEP.value:
                _read_leaders(table, work[j].series, leaders[work[j].channel], out.leaders[work[j].row])


@inner
def _read_leaders(table: Record, follower: int, keys: Record, out: Singles) -> None:
    for place in range(LEADERS):
        # Round the ring, not by way of the stream, which a later reading of this batch may have found expired.
        slot = int(table[follower].next)
        while keys[place] and slot != follower and table[slot].key != keys[place]:
            slot = int(table[slot].next)
        if keys[place] == 0 or slot == follower or table[slot].count == 0:
            continue
        leader, first = table[slot], place * LEADER_INPUTS
        for lag in range(LEADER_LAGS):
            out[first + lag] = clip(leader.lags[lag] / leader.unit, levels.LARGEST_CHANGE)
        out[first + LEADER_LAGS] = leader.linear_forecast / leader.unit
        out[first + LEADER_LAGS + 1] = clip(leader.middle / leader.unit / 3, levels.LARGEST_CHANGE)
