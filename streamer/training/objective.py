"""What training minimises, and the network's forecasts over a tape."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamer.forecasting.network import BAND_COVERAGES, Network
from streamer.forecasting.sequences import lay_out
from streamer.forecasting.state import RECURRENT_INPUTS
from streamer.training.tape import Tape

_LEAD_IN = 64  # rows that bring the recurrent state up to the first one scored
_BAND_SHARE = 0.5


class Span(NamedTuple):
    """The rows at or after `start`, with the truths before `end`."""

    start: int
    end: int

    def rows(self, tape: Tape) -> Tensor:
        return ((tape.time >= self.start) & (tape.until[:, 0] < self.end) & (tape.weight[:, 0] > 0)).nonzero()[:, 0]

    def weights(self, tape: Tape, rows: Tensor) -> Tensor:
        return tape.weight[rows] * (tape.until[rows] < self.end)


class Errors(NamedTuple):
    """Each is (rows, steps), in the series' mean change, and 0 where there is no truth."""

    loss: Tensor
    absolute: Tensor
    naive: Tensor


def pinball(truth: Tensor, change: Tensor, widths: Tensor) -> Tensor:
    """The absolute error of the median, plus the pinball loss of the band edges around it."""
    miss = truth - change
    beyond = torch.stack([-miss, miss] * len(BAND_COVERAGES), -1).detach() - widths.clamp(-9, 9).exp()
    outside = beyond.new_tensor([(1 - coverage) / 2 for coverage in BAND_COVERAGES]).repeat_interleave(2)
    return miss.abs() + _BAND_SHARE * (beyond.relu() - outside * beyond).sum(-1)


def mean_over_steps(values: Tensor) -> Tensor:
    """The next step counts as much as all later ones together."""
    return values[:, 0] if values.shape[1] == 1 else (values[:, 0] + values[:, 1:].mean(1)) / 2


def head(
    network: Network, tape: Tape, rows: Tensor, memory: Tensor, steps: int, noise: float = 0
) -> tuple[Tensor, Tensor]:
    """The network's output for these rows, at the tape's first `steps` steps ahead, with `noise` on its inputs."""
    inputs, candidates = tape.inputs[rows], tape.candidates[:, :steps][rows]
    if noise:
        inputs += noise * torch.randn_like(inputs)
    return network(memory, inputs, candidates, tape.leaders[rows], tape.channel[rows], tape.steps[:steps])


@torch.no_grad()
def predict(network: Network, tape: Tape, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The network's output for these rising rows, with its state carried along each series as in serving."""
    wanted, first = rows.numpy(), tape.first[rows].numpy()
    _, leading, counts = np.unique(first, return_index=True, return_counts=True)
    starts = np.maximum(first[leading], wanted[leading] - _LEAD_IN)
    lengths = wanted[leading + counts - 1] + 1 - starts
    blocks, places = lay_out(lengths)
    shifts = starts - (lengths.cumsum() - lengths)
    packed = np.empty_like(places)
    packed[places] = np.arange(len(places)) + np.repeat(shifts, lengths)
    inputs = tape.inputs[:, :RECURRENT_INPUTS][torch.from_numpy(packed)]
    memory = network.eval().remember(inputs, blocks, inputs.new_zeros(len(starts), *network.state_shape))
    memory = memory[torch.from_numpy(places[wanted - np.repeat(shifts, counts)])]
    pieces = zip(rows.split(4096), memory.split(4096), strict=True)
    changes, widths = zip(*(head(network, tape, *piece, len(tape.steps)) for piece in pieces), strict=True)
    return torch.cat(changes), torch.cat(widths)


def errors(network: Network, tape: Tape, span: Span) -> Errors:
    rows = span.rows(tape)
    change, widths = predict(network, tape, rows)
    truth, weight = tape.truth[rows], span.weights(tape, rows)
    return Errors(weight * pinball(truth, change, widths), weight * (truth - change).abs(), weight * truth.abs())
