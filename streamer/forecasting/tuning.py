"""Each series' own small corrections to the network's weights for the next step, learned as it goes.

The network is shared, so it cannot know what is peculiar to one series. This is gradient descent on absolute error.
"""

from streamer.forecasting.candidates import LAST_CHANGE, LINE, LINEAR, LONG_CYCLE, OFF_PROFILE, UNIT, USUAL_CHANGE
from streamer.forecasting.columns import Singles
from streamer.forecasting.compiling import clip, inner
from streamer.forecasting.state import TUNED, Record

_CANDIDATES = (LINEAR, USUAL_CHANGE, LONG_CYCLE, LINE, OFF_PROFILE, LAST_CHANGE, UNIT)  # and the network's own change
_RATE = 0.003
_DECAY = 0.0015
_DEAD_ZONE = 0.05  # units; where the network expects no change, none is added


@inner
def adjust(series: Record, network: float, candidates: Singles) -> float:
    """The network's change with the series' corrections."""
    say = min(1.0, abs(network) / _DEAD_ZONE)
    for i, candidate in enumerate(_CANDIDATES):
        series.tuning_terms[i] = say * clip(candidates[candidate], 20.0)
    series.tuning_terms[TUNED - 1] = say * clip(network, 20.0)
    for i in range(TUNED):
        network += series.tuning[i] * series.tuning_terms[i]
    return network


@inner
def learn(series: Record, miss: float) -> None:
    """`miss` is how far the last forecast fell short, in units."""
    usual, rate = series.mean_error + 1e-3, max(1 / 200, 1 / series.scored)
    pull = _RATE * usual * clip(miss / (0.3 * usual), 1.0)
    for i in range(TUNED):
        term = series.tuning_terms[i]
        series.tuning_energy[i] += rate * (term * term - series.tuning_energy[i])
        damping = series.tuning_energy[i] + 0.1 * (term * term + usual * usual) + 1e-4
        series.tuning[i] += pull * term / damping - _DECAY * series.tuning[i]
