"""Pays for compiling, or for loading what was compiled, before the first reading comes."""

import numpy as np

from streamer.forecasting.columns import Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model


def warm_up() -> None:
    engine = Engine(Model.starter())
    engine.forecast(Readings.from_table(["a"], np.zeros(2), [0, 1000], ["x"], [1.0, 2.0]))
    engine.load(["a"], [row for row in engine.dump(["a"]) if row])
    engine.expire()
