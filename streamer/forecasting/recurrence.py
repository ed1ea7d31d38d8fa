"""Carries each series' recurrent state through a batch, and across a change of model."""

import math

import numpy as np
import torch

from streamer.forecasting.columns import Ints, Singles
from streamer.forecasting.compiling import kernel
from streamer.forecasting.inputs import INPUT_STEP
from streamer.forecasting.model import Model
from streamer.forecasting.sequences import Block, Lanes, lay_out
from streamer.forecasting.state import PRIMING_ROWS, RECURRENT_INPUTS, Action, Record
from streamer.forecasting.table import Share


def reprime(shares: list[Share], model: Model, work: Record) -> None:
    """Rebuild, from its last inputs, the state of each series about to step that another model left.

    Call it before the batch's features overwrite those inputs.
    """
    parts, layers, units = model.network.state_shape
    owner, shape = int(model.id, 16) + 1, (parts, layers * units)
    stale, steps = np.empty((2, len(work)), np.int64)
    lanes, total = [], 0
    for table, _, _, values in shares:
        first, total = total, _claim(table.series, work[values], owner, shape, stale, steps, total)
        if total > first:
            lanes.append((table, stale[first:total]))
            table.recurrent[stale[first:total]] = 0
    if not lanes:
        return
    turns = steps[:total, None] + np.arange(-PRIMING_ROWS, 0)
    recent = np.concatenate([table.series["recent_inputs"][series] for table, series in lanes])
    kept = recent[np.arange(total)[:, None], turns % PRIMING_ROWS][turns >= 0]
    blocks, rows = lay_out(np.minimum(steps[:total], PRIMING_ROWS), PRIMING_ROWS)
    inputs = np.empty((len(rows), RECURRENT_INPUTS), np.float32)
    inputs[rows] = kept * np.float32(INPUT_STEP)
    advance(lanes, model, blocks, inputs)


def advance(lanes: Lanes, model: Model, blocks: list[Block], inputs: Singles) -> torch.Tensor:
    """Run the recurrent layers over `inputs`, and return their output (rows, units)."""
    shape = model.network.state_shape
    width, first = math.prod(shape), 0
    state = np.concatenate([table.recurrent.take(series, 0)[:, :width] for table, series in lanes])
    memory = model.network.remember(
        torch.from_numpy(inputs[:, :RECURRENT_INPUTS]), blocks, torch.from_numpy(state.reshape(-1, *shape))
    )
    for table, series in lanes:
        table.recurrent[series, :width] = state[first : (first := first + len(series))]
    return memory


@kernel
def _claim(
    table: Record, work: Record, model: int, shape: tuple[int, int], stale: Ints, steps: Ints, count: int
) -> int:
    for j in range(len(work)):
        if work[j].action == Action.STEP.value and table[work[j].series].model != model:
            series = table[work[j].series]
            series.model = model
            series.recurrent_shape[0], series.recurrent_shape[1] = shape
            if work[j].steps > 1:
                stale[count], steps[count] = work[j].series, work[j].steps - 1
                count += 1
    return count
