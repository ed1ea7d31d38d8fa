"""Carries each series' recurrent state through a batch, and across a change of model."""

import math

import numpy as np
import torch

from streamer.forecasting.columns import Ints, Singles
from streamer.forecasting.compiling import kernel
from streamer.forecasting.inputs import INPUT_STEP
from streamer.forecasting.model import Model
from streamer.forecasting.sequences import Block, lay_out
from streamer.forecasting.state import PRIMING_ROWS, RECURRENT_INPUTS, Action, Record
from streamer.forecasting.table import Table


def reprime(table: Table, model: Model, work: Record) -> None:
    """Rebuild, from its last inputs, the state of each series about to step that another model left.

    Call it before the batch's features overwrite those inputs.
    """
    parts, layers, units = model.network.state_shape
    stale, steps = np.empty((2, len(work)), np.int64)
    count = _claim(table.series, work, int(model.id, 16) + 1, (parts, layers * units), stale, steps)
    if count == 0:
        return
    stale, steps = stale[:count], steps[:count]
    table.recurrent[stale] = 0
    turns = steps[:, None] + np.arange(-PRIMING_ROWS, 0)
    kept = table.series["recent_inputs"][stale[:, None], turns % PRIMING_ROWS][turns >= 0]
    blocks, rows = lay_out(np.minimum(steps, PRIMING_ROWS))
    inputs = np.empty((len(rows), RECURRENT_INPUTS), np.float32)
    inputs[rows] = kept * np.float32(INPUT_STEP)
    advance(table, model, stale, blocks, inputs)


def advance(table: Table, model: Model, series: Ints, blocks: list[Block], inputs: Singles) -> torch.Tensor:
    """Run the recurrent layers over `inputs`, and return their output (rows, units)."""
    shape = model.network.state_shape
    width = math.prod(shape)
    state = table.recurrent.take(series, 0)[:, :width]
    memory = model.network.remember(
        torch.from_numpy(inputs[:, :RECURRENT_INPUTS]), blocks, torch.from_numpy(state).unflatten(1, shape)
    )
    table.recurrent[series, :width] = state
    return memory


@kernel
def _claim(table: Record, work: Record, model: int, shape: tuple[int, int], stale: Ints, steps: Ints) -> int:
    count = 0
    for j in range(len(work)):
        if work[j].action == Action.STEP.value and table[work[j].series].model != model:
            series = table[work[j].series]
            series.model = model
            series.recurrent_shape[0], series.recurrent_shape[1] = shape
            if work[j].steps > 1:
                stale[count], steps[count] = work[j].series, work[j].steps - 1
                count += 1
    return count
