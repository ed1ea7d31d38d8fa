"""The network, shared by every series: recurrent layers, and a head that weighs candidate changes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamer.forecasting.candidates import CANDIDATES
from streamer.forecasting.features import LEADER_INPUTS, LEADERS
from streamer.forecasting.inputs import INPUTS
from streamer.forecasting.sequences import Block
from streamer.forecasting.state import RECURRENT_INPUTS
from streamer.settings.learning import NetworkSettings

KNOTS = (1, 2, 3, 5, 13, 29, 53, 97)
"""The steps ahead that the head has weights for. Those between are interpolated.

They are primes: at a whole number of cycles a profile expects no change, and its weight could not be learned there.
"""
BAND_COVERAGES = (0.8, 0.98)
HEAD_UNITS = 64
_WIDTHS = 2 * len(BAND_COVERAGES)
_OUTPUTS = CANDIDATES + _WIDTHS + 2
_GATE_SCALE = 0.25  # candidates run to tens of units, so their weights must move gently
_CELLS: dict[str, tuple[Callable[..., nn.RNNBase], Callable[..., Any]]] = {
    "lstm": (nn.LSTM, torch.lstm_cell),
    "gru": (nn.GRU, torch.gru_cell),
    "rnn": (nn.RNN, torch.rnn_tanh_cell),
}


class Network(nn.Module):
    """`channels` is how many channel names have weights of their own; index 0 stands for all others."""

    def __init__(self, shape: NetworkSettings, channels: int = 0) -> None:
        super().__init__()
        self.shape = shape
        self.recurrent = _CELLS[shape.cell][0](RECURRENT_INPUTS, shape.units, shape.layers)
        self.from_memory = nn.Linear(shape.units, HEAD_UNITS, bias=False)
        self.from_inputs = nn.Linear(INPUTS, HEAD_UNITS)
        self.second = nn.Linear(HEAD_UNITS, HEAD_UNITS)
        self.out_weight = nn.Parameter(0.01 * torch.randn(len(KNOTS) * _OUTPUTS, HEAD_UNITS))
        self.out_bias = nn.Parameter(_first_guess())
        self.from_leaders = nn.Parameter(torch.zeros(HEAD_UNITS, 2 * LEADERS + 1))
        self.channel_bias = nn.Parameter(torch.zeros(channels + 1, HEAD_UNITS))
        self.lead_weight = nn.Parameter(torch.zeros(channels + 1, len(KNOTS), LEADERS * LEADER_INPUTS))

    @property
    def state_shape(self) -> tuple[int, int, int]:
        """One series' recurrent state: (hidden, and cell if it has one; layers; units)."""
        return 2 if self.shape.cell == "lstm" else 1, self.shape.layers, self.shape.units

    def remember(self, inputs: Tensor, blocks: Sequence[Block], state: Tensor) -> Tensor:
        """Run `inputs` (rows, RECURRENT_INPUTS) to (rows, units). Updates `state` (lanes, *state_shape) in place."""
        if len(blocks) == 1 and len(blocks[0].sizes) == 1:
            return self._step(inputs, state)
        outputs = []
        for block, part in zip(blocks, inputs.split([int(block.sizes.sum()) for block in blocks]), strict=True):
            lanes = torch.from_numpy(block.lanes)
            own = state.index_select(0, lanes)
            if block.rectangular:
                outputs.append(self._run(part.unflatten(0, (-1, len(lanes))), own).flatten(0, 1))
            else:
                outputs += [self._step(rows, own[: len(rows)]) for rows in part.split(block.sizes.tolist())]
            state.index_copy_(0, lanes, own)
        return torch.cat(outputs)

    def _run(self, inputs: Tensor, state: Tensor) -> Tensor:
        """Many steps (time, lanes, RECURRENT_INPUTS), in one call."""
        before = state.permute(1, 2, 0, 3).contiguous()
        output, after = self.recurrent(inputs, tuple(before) if len(before) == 2 else before[0])
        state.copy_((torch.stack(after) if len(before) == 2 else after[None]).permute(2, 0, 1, 3))
        return output

    def _step(self, inputs: Tensor, state: Tensor) -> Tensor:
        """One step, through torch's cell for the same weights: a sequence call costs three times as much to set up."""
        cell = _CELLS[self.shape.cell][1]
        for layer, weights in enumerate(self.recurrent.all_weights):
            before = state[:, :, layer].unbind(1)
            after = cell(inputs, before, *weights) if len(before) == 2 else (cell(inputs, *before, *weights),)
            for old, new in zip(before, after, strict=True):
                old.copy_(new)
            inputs = after[0]
        return inputs

    def forward(
        self, memory: Tensor, inputs: Tensor, candidates: Tensor, leaders: Tensor, channel: Tensor, steps: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        """The median change (rows, steps), and the logarithms of the widths around it (rows, steps, 4), in units.

        Widths are below and above the median, for each of BAND_COVERAGES. `memory` is (rows, units), `channel` is
        (rows), and the rest are as in `Features`.
        """
        knots, blend = _interpolation(tuple(steps), inputs.device)
        hidden = self.from_inputs(inputs).addmm_(memory, self.from_memory.weight.T)
        if len(self.channel_bias) > 1:
            hidden += functional.embedding(channel, self.channel_bias)
        if leaders.shape[1]:
            weights = functional.embedding(channel, self.lead_weight[:, :knots].flatten(1))
            lead = (weights.unflatten(1, (knots, -1)) * leaders[:, None]).sum(2)
            news = torch.cat(
                [lead[:, :1], leaders[:, ::LEADER_INPUTS], leaders[:, LEADER_INPUTS - 1 :: LEADER_INPUTS]], 1
            )
            hidden = hidden.addmm_(functional.softsign(news), self.from_leaders.T)
            lead = lead if blend is None else lead @ blend.T
        hidden = hidden.relu_()
        hidden = hidden + self.second(hidden).relu_()
        size = knots * _OUTPUTS
        out = functional.linear(hidden, self.out_weight[:size], self.out_bias[:size]).unflatten(1, (knots, -1))
        out = out if blend is None else blend @ out
        gates, widths, dead_zone, trust = out.split([CANDIDATES, _WIDTHS, 1, 1], 2)
        change = _GATE_SCALE * (gates * candidates).sum(2)
        if leaders.shape[1]:
            change = change + lead * (1 + trust[..., 0])
        # Many sensors mostly stay put, and only a change of exactly zero ties with the last value there.
        dead_zone = 0.1 * dead_zone[..., 0].square()
        return change - change.clamp(-dead_zone, dead_zone), widths


def _first_guess() -> Tensor:
    """Before training: half of the linear learner's forecast, in the bands of a random walk."""
    bias = torch.zeros(len(KNOTS), _OUTPUTS)
    bias[:, 0] = 0.5 / _GATE_SCALE
    bias[:, CANDIDATES : CANDIDATES + _WIDTHS] = torch.tensor(KNOTS).log()[:, None] / 2 + torch.tensor([0, 0, 1, 1])
    bias[:, CANDIDATES + _WIDTHS] = 0.3
    return bias.flatten()


@functools.cache
def _interpolation(steps: tuple[int, ...], device: torch.device) -> tuple[int, Tensor | None]:
    """How many knots `steps` need, and the (steps, knots) weights between them, or None if they are the knots."""
    knots = int(np.searchsorted(KNOTS, steps[-1])) + 1
    if steps == KNOTS[:knots]:
        return knots, None
    weights = [np.interp(np.log(steps), np.log(KNOTS[:knots]), row) for row in np.eye(knots)]
    with torch.inference_mode(False):
        return knots, torch.tensor(np.array(weights).T, dtype=torch.float32, device=device)
