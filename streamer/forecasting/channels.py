"""A batch's channel names, as the numbers that the loops work with."""

import functools
import math
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from streamer.forecasting.columns import Floats, Ints
from streamer.forecasting.features import LEADERS
from streamer.forecasting.model import Model
from streamer.forecasting.state import LABEL_BYTES
from streamer.settings.learning import Bounds


class Channels(NamedTuple):
    """Each array has a row a name."""

    model: Model
    names: tuple[str, ...]
    keys: NDArray[np.uint64]
    labels: NDArray[np.uint8]
    places: Ints
    """Among the model's channels, or 0."""
    leaders: NDArray[np.uint64]
    """The keys of the channels that lead it, or 0. No columns if the model knows no leaders."""
    bounds: Floats
    """Its least and greatest forecast."""


def look_up(names: tuple[str, ...], model: Model, bounds: dict[str, Bounds]) -> Channels:
    leaders = np.zeros((len(names), LEADERS * model.has_leaders), np.uint64)
    limits = np.tile([-math.inf, math.inf], (len(names), 1))
    for code, name in enumerate(names):
        for place, leader in enumerate(model.channels.get(name, ())):
            leaders[code, place] = _key(leader)
        if own := bounds.get(name):
            limits[code] = [-math.inf if own.min is None else own.min, math.inf if own.max is None else own.max]
    labels = np.array([name.encode(errors="replace") for name in names], f"S{LABEL_BYTES}")
    return Channels(
        model,
        names,
        np.array([_key(name) for name in names], np.uint64),
        labels.view(np.uint8).reshape(len(names), LABEL_BYTES),
        np.array([model.channel_index.get(name, 0) for name in names], np.int64),
        leaders,
        limits,
    )


@functools.lru_cache(4096)
def _key(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode(errors="replace"))
