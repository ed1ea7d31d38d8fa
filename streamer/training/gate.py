"""The test that a candidate must pass before it serves."""

from typing import NamedTuple

import numpy as np

from streamer.forecasting.columns import Ints
from streamer.training.objective import Errors, mean_over_steps
from streamer.training.statistics import diebold_mariano

_MOST_PERIODS = 400
_LARGEST_DIFFERENCE = 2.0  # in mean losses


class Verdict(NamedTuple):
    promoted: bool
    reason: str
    p_value: float
    scores: dict[str, float]
    """Each model's loss, and its one-step error over the last value's."""


def judge(candidate: Errors, serving: Errors, time: Ints, horizon: int, significance: float) -> Verdict:
    """Compare two models' errors on the same rows, taken at `time`, which neither has trained on."""
    losses = [mean_over_steps(errors.loss).double().numpy() for errors in (candidate, serving)]
    naive = max(float(serving.naive[:, 0].sum()), 1e-12)
    scores = {
        "candidate_loss": float(losses[0].mean()),
        "serving_loss": float(losses[1].mean()),
        "candidate_error": float(candidate.absolute[:, 0].sum()) / naive,
        "serving_error": float(serving.absolute[:, 0].sum()) / naive,
    }
    if not np.isfinite(list(scores.values())).all():
        return Verdict(False, "Its forecasts are not finite.", 1.0, {})
    # Series that move together are one piece of evidence, so each period of time counts once.
    moments, moment = np.unique(time, return_inverse=True)
    periods = min(len(moments), _MOST_PERIODS)
    # A few spikes, which neither model can foresee, would otherwise drown the evidence.
    limit = _LARGEST_DIFFERENCE * scores["serving_loss"]
    bounded = np.clip(losses[0] - losses[1], -limit, limit)
    differences = np.bincount(moment * periods // len(moments), bounded).astype(np.float64)
    overlap = -(-horizon * periods // len(moments))
    p_value = diebold_mariano(differences, overlap, max(overlap - 1, round(periods ** (1 / 3)))).p_value
    gain = 1 - scores["candidate_loss"] / max(scores["serving_loss"], 1e-12)
    finding = f"Its loss is {abs(gain):.1%} {'lower' if gain > 0 else 'higher'} than the serving model's"
    if p_value >= significance or gain <= 0:
        return Verdict(
            False, finding + (f", which may be luck (p = {p_value:.2g})." if gain > 0 else "."), p_value, scores
        )
    if scores["candidate_error"] > 1.002 * scores["serving_error"]:
        return Verdict(False, f"{finding}, but its error one step ahead is higher.", p_value, scores)
    return Verdict(True, f"{finding} (p = {p_value:.2g}).", p_value, scores)
