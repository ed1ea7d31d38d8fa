"""Makes the starter model."""

import copy
from collections.abc import Callable

import numpy as np
import torch

from streamer.forecasting.admission import NEVER
from streamer.forecasting.candidates import LINE
from streamer.forecasting.model import Model
from streamer.forecasting.network import Network
from streamer.settings import Settings
from streamer.settings.learning import MAX_HORIZON, ForecastSettings, NetworkSettings
from streamer.training.descent import Descent
from streamer.training.objective import Span
from streamer.training.synthetic import synthetic_fleet
from streamer.training.tape import Tape, record

_FLEET_VALUES = 1_000_000
_STEPS_A_FLEET = 160
_WINDOWS = 256
_RATE = 0.005
_FAVOUR = 0.6


def pretrain(fleets: int, seed: int, device: str, report: Callable[[int, float], None]) -> Model:
    """Train on one new synthetic fleet after another. `report` gets each fleet's number and mean loss."""
    torch.manual_seed(seed)
    network = Network(NetworkSettings()).to(device)
    descent = Descent(network, fleets * _STEPS_A_FLEET, _RATE, weight_decay=0.02, windows=_WINDOWS)
    always = Span(-NEVER, NEVER)
    for fleet in range(fleets):
        tape = _record_fleet(seed, fleet, Model(copy.deepcopy(network))).to(device)
        rows = always.rows(tape)
        losses = [descent.step(tape, always, rows)[0] for _ in range(_STEPS_A_FLEET)]
        report(fleet + 1, float(torch.stack(losses).mean()))
    return Model(network)


def _record_fleet(seed: int, fleet: int, model: Model) -> Tape:
    readings = synthetic_fleet(np.random.default_rng([seed, fleet]), _FLEET_VALUES)
    tape = record(readings, model, Settings(forecast=ForecastSettings(horizon=MAX_HORIZON)))
    _favour_the_predictable(tape)
    return tape


def _favour_the_predictable(tape: Tape) -> None:
    """Weigh a series more where some candidate already does well: halving a small error is worth as much as a large."""
    series = tape.first.unique_consecutive(return_inverse=True)[1]
    for step in range(len(tape.steps)):
        weight, truth = tape.weight[:, step], tape.truth[:, step]
        naive = torch.bincount(series, weight * truth.abs()) + 1e-9
        misses = (weight * (truth - candidate).abs() for candidate in tape.candidates[:, step, : LINE + 1].T)
        best = torch.stack([torch.bincount(series, miss) for miss in misses]).amin(0)
        weight *= (best / naive).clamp(0.15, 1).pow(-_FAVOUR)[series]
