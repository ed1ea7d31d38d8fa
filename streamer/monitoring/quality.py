"""How good the recent forecasts were, over all series."""

import math

import numpy as np

from streamer.forecasting.columns import Forecasts

_ERROR_CAP = 10.0
"""In usual changes. Both errors are capped alike, so that one wild series cannot speak for the fleet."""
_LEAST_MEMORY = 1000
_LEAST_EVIDENCE = 200


class Quality:
    """Fading sums that remember `window` seconds or 1,000 values, whichever is more. Figures are NaN at first."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._updated = 0.0
        self._values = self._error = self._naive_error = self._covered = self._anomalies = 0.0

    def add(self, forecasts: Forecasts, now: float) -> None:
        scored = (forecasts.error == forecasts.error).nonzero()[0]
        if not len(scored):
            return
        keep = math.exp(-min((now - self._updated) / self._window, len(scored) / _LEAST_MEMORY))
        self._updated = now
        error, naive_error = (
            float(np.minimum(column[scored], _ERROR_CAP).sum()) for column in (forecasts.error, forecasts.naive_error)
        )
        self._values = keep * self._values + len(scored)
        self._error = keep * self._error + error
        self._naive_error = keep * self._naive_error + naive_error
        self._covered = keep * self._covered + np.count_nonzero(forecasts.covered == 1)
        self._anomalies = keep * self._anomalies + np.count_nonzero(forecasts.anomaly > 1)

    @property
    def skill(self) -> float:
        return 1 - self._ratio(self._error, self._naive_error)

    @property
    def coverage(self) -> float:
        return self._ratio(self._covered, self._values)

    @property
    def anomaly_rate(self) -> float:
        return self._ratio(self._anomalies, self._values)

    def _ratio(self, part: float, whole: float) -> float:
        return part / whole if self._values >= _LEAST_EVIDENCE and whole > 0 else math.nan
