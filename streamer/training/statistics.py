"""Whether one forecaster's lead over another is more than luck."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from streamer.forecasting.columns import Floats


class Significance(NamedTuple):
    statistic: float
    p_value: float


def diebold_mariano(differences: Floats, horizon: int = 1, lags: int | None = None) -> Significance:
    """One-sided test that the mean of `differences` (a rival's loss less the baseline's, in time order) is negative.

    The variance allows for autocorrelation up to `lags` (Bartlett weights; `horizon - 1` by default), and the
    statistic has Harvey, Leybourne and Newbold's small-sample correction. Differences that never vary are certain.
    """
    n = len(differences)
    if n <= horizon + 1:
        return Significance(0.0, 1.0)
    lags = min(horizon - 1 if lags is None else lags, n - 1)
    mean = float(differences.mean())
    centred = differences - mean
    distances = np.arange(lags + 1)
    products = np.array([centred[lag:] @ centred[: n - lag] for lag in distances])
    products[1:] *= 2 * (1 - distances[1:] / (lags + 1))
    variance = (products / (n - distances)).sum() / n
    if variance <= 0:
        # Unbiased autocovariances can add up to less than nothing, as on a pure cycle. Biased ones cannot.
        variance = products.sum() / n**2
    if variance <= 0:
        return Significance(math.copysign(math.inf, mean) if mean else 0.0, float(mean >= 0))
    statistic = mean / math.sqrt(variance) * math.sqrt((n + 1 - 2 * horizon + horizon * (horizon - 1) / n) / n)
    return Significance(statistic, float(stdtr(n - 1, statistic)))
