"""A Diebold-Mariano test over a fleet. Streams that move together are one piece of evidence, not many."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.forecasting.columns import Floats, Ints
from streamer.training.statistics import diebold_mariano


class Test(NamedTuple):
    p_value: float
    statistic: float | None
    lags: int


class Periods:
    """Time, cut into periods about one step long. The losses of all series in a period are added up before testing.

    `time` (k) is when each forecast was made, and `until` (k, h) when its truth came, wherever it is `scored` (k, h).
    """

    def __init__(self, time: Ints, until: Ints, scored: NDArray[np.bool_]) -> None:
        moments, rank = np.unique(time, return_inverse=True)
        size, self._overlaps = 0, []
        for step in range(until.shape[1]):
            rows = scored[:, step]
            spanned = np.searchsorted(moments, until[rows, step], "right") - 1 - rank[rows]
            usual, long = np.quantile(spanned, [0.5, 0.9]) if len(spanned) else (0, 0)
            size = size or round(usual / (step + 1))
            self._overlaps.append(long)
        self._size = max(size, 1)
        self._period, self._scored = rank // self._size, scored

    def test(self, differences: Floats, steps: slice) -> Test:
        """Whether `differences` (k, h), which are 0 where not scored, are negative at these steps."""
        present = np.bincount(self._period, self._scored[:, steps].sum(1)) > 0
        totals = np.bincount(self._period, differences[:, steps].sum(1))[present].astype(np.float64)
        overlap = max(1, math.ceil(max(self._overlaps[steps]) / self._size))
        # Bartlett's weights fade to nothing, so lags that only span the overlap miss a third of the variance. Losses
        # also come in spells, even one step ahead.
        memory = max(2 * overlap, round(len(totals) ** (1 / 3)))
        memory = min(memory, max(overlap, len(totals) // 2))
        statistic, p_value = diebold_mariano(totals, memory)
        return Test(p_value, statistic if math.isfinite(statistic) else None, memory - 1)
