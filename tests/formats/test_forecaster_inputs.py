"""The Python interface takes what programs hold, and loses nothing in silence."""

import logging

import numpy as np
import pandas as pd

from streamer import Forecaster

FRAME = pd.DataFrame({"time": pd.date_range("2024", periods=5, freq="h"), "x": range(5), "y": 1.5})


def test_update_takes_numpy_times_and_pandas_rows():
    row = Forecaster().update("a", np.datetime64("2024-01-01T09:00:00.000000000"), pd.Series([21.5]))
    assert row == Forecaster().update("a", "2024-01-01T09:00", {"0": 21.5})


def test_update_obeys_the_choice_of_channels():
    assert list(Forecaster(settings={"input.exclude": "y"}).update("a", 0, {"x": 1, "y": 2})) == ["x"]


def test_the_log_tells_how_data_was_read_and_what_was_refused(caplog):
    with caplog.at_level(logging.INFO, "streamer"):
        assert Forecaster(settings={"limits.channels": 1}).forecast(FRAME).empty
    read, refused = caplog.records
    assert "Channels: x, y." in read.message
    assert refused.levelname == "WARNING"
    assert "5 readings (too_many_channels)" in refused.message
