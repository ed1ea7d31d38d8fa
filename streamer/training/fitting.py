"""Fine-tunes a network on a fleet's own history."""

import copy
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import torch

from streamer.forecasting.model import Model
from streamer.forecasting.network import Network
from streamer.settings.learning import NetworkSettings, TrainingSettings
from streamer.training.descent import Descent
from streamer.training.objective import Span, errors, mean_over_steps
from streamer.training.tape import Tape

Progress = Callable[[int, int], None]

_SEARCHED_RATES = (0.002, 0.0007, 0.006)
_CHECKS = 8
_PATIENCE = 3
_SHARE_KEPT = 0.65  # going all the way fits the history better, and what follows it worse
_INPUT_NOISE = 0.15  # so that slow inputs cannot name a stretch of history, to be learned by heart
_RECENCY = 0.6  # an exponent: 1 would draw evenly over time
_NOISE = 0.015  # of a validation loss
_STEPS_A_ROOT_ROW = 2.2  # a short history would otherwise be seen hundreds of times


class Point(msgspec.Struct, frozen=True):
    """A point on the learning curves. Errors are one step ahead, in each series' mean change."""

    step: int
    training_loss: float
    validation_loss: float
    training_mae: float
    validation_mae: float


class Fit(NamedTuple):
    network: Network
    loss: float
    curves: list[Point]
    learning_rate: float


def starting_network(serving: Model, shape: NetworkSettings, channels: list[str]) -> Network:
    """The serving network if it has this shape. Otherwise new recurrent layers, under the starter's head."""
    parent = serving if serving.shape == shape else Model.starter()
    network = Network(shape, len(channels))
    network.from_memory.weight.data *= 0.1
    shared = ("from_inputs", "second", "out_") + (("recurrent", "from_memory") if parent.shape == shape else ())
    weights = {name: tensor for name, tensor in parent.network.state_dict().items() if name.startswith(shared)}
    weights["channel_bias"] = parent.network.channel_bias[
        [0, *(parent.channel_index.get(name, 0) for name in channels)]
    ]
    network.load_state_dict(weights, strict=False)
    return network


def fit(
    start: Network, tape: Tape, training: Span, validation: Span, settings: TrainingSettings, progress: Progress
) -> Fit:
    """Descend from `start`, stopping early if `validation` worsens, and keep only part of the way travelled."""
    on_device = tape.to(settings.device)
    rates = _SEARCHED_RATES if settings.learning_rate == "search" else (settings.learning_rate,)
    rows = training.rows(on_device)
    between_checks = max(1, min(settings.steps, max(80, int(_STEPS_A_ROOT_ROW * len(rows) ** 0.5))) // _CHECKS)
    drawn = _favouring_the_recent(rows, on_device.time)

    def validate(network: Network) -> tuple[float, float]:
        found = errors(network, tape, validation)
        return float(mean_over_steps(found.loss).mean()), float(found.absolute[:, 0].mean())

    def descend(attempt: int, rate: float) -> Fit:
        deadline = time.monotonic() + settings.budget / len(rates)
        network = copy.deepcopy(start).to(settings.device)
        descent = Descent(
            network, _CHECKS * between_checks, rate, settings.weight_decay, settings.dropout, _INPUT_NOISE
        )
        best, stale = Fit(start, math.inf, [], rate), 0
        for check in range(1, _CHECKS + 1):
            seen: list[torch.Tensor] = []
            while len(seen) < between_checks and (not seen or time.monotonic() < deadline):
                seen.append(torch.stack(descent.step(on_device, training, drawn)))
            shrunk = _between(start, network, _SHARE_KEPT)
            (trained_loss, trained_mae), (loss, mae) = torch.stack(seen).mean(0).tolist(), validate(shrunk)
            best.curves.append(Point((check - 1) * between_checks + len(seen), trained_loss, loss, trained_mae, mae))
            # A later network has settled more, so it is passed over only when it is clearly worse.
            if loss <= (1 + _NOISE) * min(point.validation_loss for point in best.curves):
                best, stale = best._replace(network=shrunk, loss=loss), 0
            else:
                stale += 1
            progress(attempt * _CHECKS + check, len(rates) * _CHECKS)
            if stale == _PATIENCE or time.monotonic() >= deadline:
                break
        whole = _between(start, network, 1)
        loss = validate(whole)[0]
        return best._replace(network=whole, loss=loss) if loss < (1 - _NOISE) * best.loss else best

    best = min((descend(*attempt) for attempt in enumerate(rates)), key=lambda found: found.loss)
    progress(len(rates) * _CHECKS, len(rates) * _CHECKS)
    return best


def _favouring_the_recent(rows: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
    """As many rows, among which later ones repeat and earlier ones thin out."""
    shares = torch.arange(len(rows), dtype=torch.float64).add(0.5).div(len(rows)) ** _RECENCY
    return rows[time[rows].argsort(stable=True)][(shares * len(rows)).long()]


def _between(start: Network, end: Network, share: float) -> Network:
    blend, ends = copy.deepcopy(start), end.state_dict()
    blend.load_state_dict({name: tensor.lerp(ends[name].cpu(), share) for name, tensor in start.state_dict().items()})
    return blend
