"""Many sensors report in whole steps, such as tenths of a degree. The median of such values lies on a step too."""

import math

from streamer.forecasting.compiling import clip, inner
from streamer.forecasting.state import Record

_RATE = 0.03
_SLACK = 0.15  # of a step
_STEEPNESS = 3  # a ramp between steps, since the network's last digits must not decide between them


@inner
def learn(series: Record, change: float) -> None:
    size = abs(change)
    if size < 1e-30:
        return
    steps = size / series.grid_step if series.grid_step else 0.0
    whole = math.floor(min(steps, 1e6) + 0.5)
    fits = whole >= 1 and abs(steps - whole) < _SLACK
    series.grid_share += _RATE * (fits - series.grid_share)
    if fits and whole < 6:
        series.grid_step += 0.05 * (size / whole - series.grid_step)
    elif not fits and series.grid_share < (0.6 if steps < 1 else 0.3):
        series.grid_step = size


@inner
def snap(series: Record, change: float) -> float:
    """Draw a change toward a whole number of steps, as far as the series is known to keep to them."""
    if series.grid_share <= 0.6:
        return change
    steps = change / series.grid_step
    middle = math.floor(clip(steps, 1e6)) + 0.5
    snapped = (middle + clip(_STEEPNESS * (steps - middle), 0.5)) * series.grid_step
    trust = min(1.0, 5 * (series.grid_share - 0.6)) if abs(steps) < 1e6 else 0.0
    return trust * snapped + (1 - trust) * change
