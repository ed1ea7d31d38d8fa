"""Gradient steps on windows of a tape. Pretraining and retraining share them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from streamer.forecasting.network import Network
from streamer.forecasting.state import PRIMING_ROWS, RECURRENT_INPUTS
from streamer.training.objective import Span, head, pinball
from streamer.training.tape import Tape

_HIDDEN = ("recurrent.", "from_inputs.", "from_memory.", "second.")
_WINDOW = 48
_FAR_EVERY = 4  # neighbouring rows teach much the same about the far future


class Descent:
    """Muon for the hidden matrices and AdamW for the rest, at a rate that rises briefly and falls to nothing."""

    def __init__(
        self,
        network: Network,
        steps: int,
        rate: float,
        weight_decay: float,
        dropout: float = 0.0,
        noise: float = 0.0,
        windows: int = 64,
    ) -> None:
        self._network, self._dropout, self._noise, self._windows = network.requires_grad_(True), dropout, noise, windows
        weights = dict(network.named_parameters())
        hidden = [weights.pop(name) for name in list(weights) if name.startswith(_HIDDEN) and "weight" in name]
        self._optimizers = (
            torch.optim.Muon(hidden, rate, weight_decay, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(weights.values(), rate, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True),
        )
        rise = math.ceil(steps / 30)
        self._rates = (rate * min((step + 1) / rise, 1.0, 1.5 * (1 - step / steps)) for step in range(steps))

    def step(self, tape: Tape, span: Span, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Learn from windows around some of `rows`, the span's. Returns the loss and the one-step absolute error."""
        network = self._network.train()
        window, counts = self._sample(tape, span, rows)
        memory = network.recurrent(tape.inputs[:, :RECURRENT_INPUTS][window])[0]
        memory = functional.dropout(memory, self._dropout)

        def losses(every: int, steps: int) -> tuple[Tensor, Tensor]:
            picked = window[::every].flatten()
            change, widths = head(network, tape, picked, memory[::every].flatten(0, 1), steps, self._noise)
            truth = tape.truth[picked, :steps]
            weight = span.weights(tape, picked)[:, :steps] * counts[::every].reshape(-1, 1)
            total = (weight > 0).sum(0).clamp(min=1)
            absolute = (weight * (truth - change.detach()).abs()).sum(0) / total
            return (weight * pinball(truth, change, widths)).sum(0) / total, absolute

        near, absolute = losses(1, 1)
        loss = near[0] if len(tape.steps) == 1 else (near[0] + losses(_FAR_EVERY, len(tape.steps))[0][1:].mean()) / 2
        network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5, foreach=True)
        rate = next(self._rates)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        return loss.detach(), absolute[0]

    def _sample(self, tape: Tape, span: Span, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Windows of rows (time, window), and which of them count.

        A window starts from an empty state and counts once it has had as many rows as re-priming gives, so the network
        learns to need no more than that.
        """
        draws = torch.randint(2**40, (2, self._windows), device=rows.device)
        around = rows[draws[0] % len(rows)]
        first = tape.first[around]
        start = torch.maximum(first, around - PRIMING_ROWS - draws[1] % (_WINDOW - PRIMING_ROWS))
        turn = torch.arange(_WINDOW, device=rows.device)[:, None]
        window = (start + turn).clamp(max=len(tape) - 1)
        primed = (turn >= PRIMING_ROWS) | (start == first)
        return window, primed & (tape.first[window] == first) & (tape.time[window] >= span.start)
