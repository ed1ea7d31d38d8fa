"""Lays a batch's steps out so that a few calls of the recurrent layers take them all, each series in order.

A series with n steps puts 2^b of them in a rectangular block for each high bit b of n, and the last few in one ragged
block. Rectangles take torch's fused kernel, which makes a hot stream cheap; the rest go a step at a time and are spared
its set-up cost. Nothing is padded.
"""

from typing import NamedTuple

import numpy as np

from streamer.forecasting.columns import Ints
from streamer.forecasting.compiling import kernel
from streamer.forecasting.state import Action, Record
from streamer.forecasting.table import Share, Table

_SHORTEST_RECTANGLE = 16


class Block(NamedTuple):
    lanes: Ints
    """The series in it, as places among the lanes."""
    sizes: Ints
    """How many of them, from the first, take each step. Rows are time-major."""
    rectangular: bool


Lanes = list[tuple[Table, Ints]]
"""Series, table by table."""


class Plan(NamedTuple):
    lanes: Lanes
    blocks: list[Block]
    rows: int


def plan(shares: list[Share], work: Record) -> Plan:
    """Give each value whose action is STEP its `row`."""
    slots, counts, lane, turn = np.empty((4, len(work)), np.int64)
    lanes, total = [], 0
    for table, _, _, values in shares:
        first, total = (
            total,
            _count_steps(table.series, work, values.start, values.stop, slots, counts, lane, turn, total),
        )
        lanes.append((table, slots[first:total]))
    blocks, rows = lay_out(counts[:total])
    _assign_rows(work, lane, turn, counts[:total].cumsum() - counts[:total], rows)
    return Plan(lanes, blocks, len(rows))


def lay_out(counts: Ints, shortest_rectangle: int = _SHORTEST_RECTANGLE) -> tuple[list[Block], Ints]:
    """The blocks for lanes of `counts` steps, and the row of every step, lane after lane."""
    longest = int(counts.max(initial=0))
    if longest <= 1:
        lanes = np.arange(len(counts))
        return [Block(lanes, np.array([len(counts)]), False)] * longest, lanes
    ends = counts.cumsum()
    taken = ends - counts
    blocks, order = [], []
    for bit in range(longest.bit_length() - 1, shortest_rectangle.bit_length() - 2, -1):
        length = 1 << bit
        if len(lanes := np.flatnonzero(counts & length)):
            blocks.append(Block(lanes, np.full(length, len(lanes)), True))
            order.append((np.arange(length)[:, None] + taken[lanes]).ravel())
            taken[lanes] += length
    left = ends - taken
    if len(lanes := np.argsort(-left, kind="stable")[: np.count_nonzero(left)]):
        turns = np.arange(left[lanes[0]])[:, None]
        present = turns < left[lanes]
        blocks.append(Block(lanes, present.sum(1), False))
        order.append((turns + taken[lanes])[present])
    rows = np.empty(ends[-1], np.int64)
    rows[np.concatenate(order)] = np.arange(len(rows))
    return blocks, rows


@kernel
def _count_steps(
    series: Record, work: Record, first: int, end: int, slots: Ints, counts: Ints, lane: Ints, turn: Ints, taken: int
) -> int:
    """Give the series of these values the lanes after those `taken`, and return how many are taken then."""
    lanes = taken
    for j in range(first, end):
        if work[j].action == Action.STEP.value:
            one = series[work[j].series]
            if one.lane == 0:
                slots[lanes], counts[lanes] = work[j].series, 0
                lanes += 1
                one.lane = lanes
            lane[j], turn[j] = one.lane - 1, counts[one.lane - 1]
            counts[lane[j]] += 1
    for place in range(taken, lanes):
        series[slots[place]].lane = 0
    return lanes


@kernel
def _assign_rows(work: Record, lane: Ints, turn: Ints, firsts: Ints, rows: Ints) -> None:
    for j in range(len(work)):
        if work[j].action == Action.STEP.value:
            work[j].row = rows[firsts[lane[j]] + turn[j]]
