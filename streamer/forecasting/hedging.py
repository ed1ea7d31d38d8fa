"""A guard against the network being wrong about a series for long.

Three plain rivals run beside it: the linear learner, a straight line and the last value. The forecast moves toward a
rival as far as its running lead is significant, so a series unlike any in training is soon served as well as they do.
"""

import math

from streamer.forecasting.candidates import LINE, LINEAR
from streamer.forecasting.columns import Singles
from streamer.forecasting.compiling import clip, inner
from streamer.forecasting.state import RIVALS, Record

_RATE = 1 / 100
_SHARE_A_DEVIATION = 0.3
_BENEFIT_OF_DOUBT = 0.4  # deviations
_LEAST_VARIANCE = 1e-7  # keeps the shares continuous where a rival and the network agree


@inner
def learn(series: Record, change: float) -> None:
    """Score the last advice against the `change` that came, in units."""
    network = series.advice[RIVALS]
    for rival in range(RIVALS):
        lead = clip(abs(change - network) - abs(change - (network + series.advice[rival]) / 2), 5.0)
        series.lead[rival] += _RATE * (lead - series.lead[rival])
        series.lead_variance[rival] += _RATE * (lead * lead - series.lead_variance[rival])


@inner
def advise(series: Record, network: float, candidates: Singles) -> tuple[float, float, float]:
    """Note the advice for the next step, and return each rival's share of the forecast."""
    series.advice[0], series.advice[1], series.advice[RIVALS] = candidates[LINEAR], candidates[LINE], network
    linear, line, last = _share(series, 0), _share(series, 1), _share(series, 2)
    total = max(1.0, linear + line + last)
    return linear / total, line / total, last / total


@inner
def blend(shares: tuple[float, float, float], network: float, candidates: Singles) -> float:
    linear, line, last = shares
    return network * (1 - linear - line - last) + linear * candidates[LINEAR] + line * candidates[LINE]


@inner
def _share(series: Record, rival: int) -> float:
    deviations = series.lead[rival] / math.sqrt(series.lead_variance[rival] * _RATE / 2 + _LEAST_VARIANCE)
    return max(0.0, _SHARE_A_DEVIATION * (deviations - _BENEFIT_OF_DOUBT))
