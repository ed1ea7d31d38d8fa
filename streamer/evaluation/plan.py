"""How a backtest is laid out, and where its folds begin and end."""

from dataclasses import dataclass

import numpy as np

from streamer.errors import StreamerError
from streamer.forecasting.columns import Readings

MOST_FOLDS = 20
_USUAL_FOLDS = 3
_USUAL_HORIZON = 12
_FEWEST_ORIGINS = 8


@dataclass(frozen=True)
class Plan:
    folds: int | None = None
    """By default three, or as many as the data has room for."""
    window: str = "expanding"
    gap: int | None = None
    """The values of each series, just before a test, that training does not get. By default the horizon."""
    threshold: float = 0.05

    def __post_init__(self) -> None:
        if self.folds is not None and not 1 <= self.folds <= MOST_FOLDS:
            raise StreamerError(f"--folds must be from 1 to {MOST_FOLDS}.")
        if self.window not in ("expanding", "sliding"):
            raise StreamerError("--window must be expanding or sliding.")
        if not 0 <= self.threshold < 1:
            raise StreamerError("--threshold is a skill, from 0 up to 1. For 5%, give 0.05.")

    def gap_for(self, horizon: int) -> int:
        if self.gap is not None and self.gap < horizon:
            raise StreamerError(f"The gap must be at least the horizon. Give --gap {horizon} or more.")
        return self.gap or horizon

    def edges(self, readings: Readings, horizon: int) -> list[int]:
        """The reading at which each fold's test begins, and then the end. The tests share the later half evenly."""
        length = _longest_stream(readings)
        room = length // 2 // (horizon + _FEWEST_ORIGINS)
        if not room:
            remedy = "more history" + (", or a shorter --horizon" if horizon > 1 else "")
            raise StreamerError(
                f"The longest stream has {length:,} readings, and a horizon of {horizon} needs "
                f"{2 * (horizon + _FEWEST_ORIGINS)}. Give {remedy}."
            )
        if (self.folds or 1) > room:
            raise StreamerError(f"The data has no room for {self.folds} folds at this horizon. Give --folds {room}.")
        if self.gap_for(horizon) >= length // 2:
            raise StreamerError(f"That gap leaves nothing to train on. Give a --gap under {length // 2}.")
        folds = self.folds or min(_USUAL_FOLDS, max(1, room // 2))
        # Readings of one moment stay on one side of an edge.
        moments = np.append(np.flatnonzero(np.diff(readings.time)) + 1, len(readings))
        edges = np.unique(moments[np.searchsorted(moments, np.linspace(0.5, 1, folds + 1) * len(readings))])
        if len(edges) < 2:
            raise StreamerError("Half of the readings or more have the same time. Check --time-column.")
        return edges.tolist()


def usual_horizon(readings: Readings) -> int:
    return max(1, min(_USUAL_HORIZON, _longest_stream(readings) // 8))


def _longest_stream(readings: Readings) -> int:
    return int(np.bincount(readings.stream, minlength=1).max())
