"""Finds which channels of a stream lead which, from what the network alone fails to foresee."""

import numpy as np
import torch

from streamer.forecasting.columns import Floats, Ints, Readings
from streamer.forecasting.features import LEADER_LAGS, LEADERS
from streamer.forecasting.network import Network
from streamer.training.objective import Span, predict
from streamer.training.tape import Tape

_MOST_ROWS = 5000  # of a channel, when searching
_MOST_PAIRS = 4096
_CONVINCING = 45.0  # chi-squared on eight lags, which chance passes about once in a million
_WORTHWHILE = 0.003  # of the squared error


def find_leaders(
    network: Network, tape: Tape, span: Span, readings: Readings, names: list[str]
) -> dict[str, list[str]]:
    """For each of `names`, the others whose last changes explain its errors best. The tape is indexed by `names`."""
    rows, misses = _misses(network, tape, span)
    channel, first = tape.channel.numpy(), tape.first.numpy()
    changes = np.clip(tape.truth[:, 0].numpy(), -4, 4)
    reading = readings.owners()[tape.source.numpy()]
    stream = readings.stream[reading]
    moment = stream * len(readings) + reading
    rows_of = [own[np.argsort(moment[own])] for own in (np.flatnonzero(channel == c + 1) for c in range(len(names)))]

    def lags(of: int, at: Ints) -> Floats:
        """The last changes of channel `of`, as they stood at the rows `at` of another channel."""
        latest = rows_of[of][np.maximum(np.searchsorted(moment[rows_of[of]], moment[at], "right") - 1, 0)]
        earlier = latest[:, None] - np.arange(1, LEADER_LAGS + 1)
        known = ((stream[latest] == stream[at]) & (moment[latest] <= moment[at]))[:, None] & (
            earlier >= first[latest, None]
        )
        return np.where(known, changes[np.maximum(earlier, 0)], 0).astype(np.float64)

    leaders: dict[str, list[str]] = {name: [] for name in names}
    streams_of = [set(np.unique(stream[own]).tolist()) for own in rows_of]
    pairs = 0
    for follower, name in enumerate(names):
        own = np.flatnonzero(channel[rows] == follower + 1)
        siblings = [c for c in range(len(names)) if c != follower and streams_of[c] & streams_of[follower]]
        pairs += len(siblings)
        if len(own) > 8 * LEADER_LAGS and pairs <= _MOST_PAIRS:
            own = own[:: -(-len(own) // _MOST_ROWS)]
            leaders[name] = _choose({names[c]: lags(c, rows[own]) for c in siblings}, misses[own, 0])
    return leaders


def fit_leads(network: Network, tape: Tape, training: Span, validation: Span) -> None:
    """Set each channel's lead weights by least absolute error, where they hold up on later readings."""
    (rows, misses), (later, later_misses) = (_misses(network, tape, span) for span in (training, validation))
    channel, inputs = tape.channel.numpy(), tape.leaders.numpy()
    weights, later_weights = (
        training.weights(tape, torch.from_numpy(rows)),
        validation.weights(tape, torch.from_numpy(later)),
    )
    for index in np.unique(channel[inputs.any(1)]):
        own, later_own = channel[rows] == index, channel[later] == index
        x, later_x = inputs[rows[own]], inputs[later[later_own]]
        for knot in range(len(tape.steps) if own.any() else 0):
            fitted = _least_absolute(x, misses[own, knot], weights[:, knot].numpy()[own])
            truth, weight = later_misses[later_own, knot], later_weights[:, knot].numpy()[later_own]
            shares = np.array([0, 0.5, 1])
            share = shares[(weight @ np.abs(truth[:, None] - np.outer(later_x @ fitted, shares))).argmin()]
            # A tape of one step sets every knot, since that step may lie between two.
            knots = knot if tape.steps[0] == 1 else slice(None)
            network.lead_weight.data[index, knots] = torch.from_numpy(share * fitted)


def _misses(network: Network, tape: Tape, span: Span) -> tuple[Ints, Floats]:
    rows = span.rows(tape)
    return rows.numpy(), (tape.truth[rows] - predict(network, tape, rows)[0]).numpy()


def _choose(candidates: dict[str, Floats], misses: Floats) -> list[str]:
    """Forward selection: each leader must explain what those before it left."""
    limit = 3 * np.abs(misses).mean()
    left = np.clip(misses, -limit, limit).astype(np.float64)
    chosen: list[str] = []
    while candidates and len(chosen) < LEADERS:
        fits = {name: x @ np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ left) for name, x in candidates.items()}
        best = max(fits, key=lambda name: fits[name] @ left)
        explained = fits[best] @ left / (left @ left + 1e-12)
        if explained < max(_WORTHWHILE, _CONVINCING / len(left)):
            break
        chosen.append(best)
        left -= fits[best]
        del candidates[best]
    return chosen


def _least_absolute(x: np.ndarray, y: Floats, weight: np.ndarray) -> Floats:
    """Iteratively reweighted ridge regression."""
    fitted = np.zeros(x.shape[1])
    for _ in range(4):
        miss = np.abs(y - x @ fitted.astype(np.float32))
        weighted = x * (weight / np.maximum(miss / (miss.mean() + 1e-12), 0.3))[:, None].astype(np.float32)
        fitted = np.linalg.solve(weighted.T @ x + 20 * np.eye(x.shape[1]), weighted.T @ y)
    return fitted
