"""The Python interface."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamer import Forecaster, StreamerError

START = datetime(2024, 1, 1, tzinfo=UTC)
STEPS = np.arange(120)
DATA = {
    "stream": "a",
    "time": [START + timedelta(minutes=int(step)) for step in STEPS],
    "x": np.sin(STEPS / 5).round(4),
}
FRAME = pl.DataFrame(DATA)


def test_one_reading_at_a_time_equals_a_frame():
    whole = Forecaster(horizon=2).forecast(FRAME)
    forecaster = Forecaster(horizon=2)
    singly = [forecaster.update(stream, time, {"x": x})["x"] for stream, time, x in FRAME.iter_rows()]
    assert [value for one in singly for value in one.forecast] == pytest.approx(list(whole["forecast"]), abs=1e-3)
    assert singly[-1].targets == whole["target"].tail(2).to_list() == [START + timedelta(minutes=n) for n in (120, 121)]
    assert (singly[0].anomaly, singly[0].warm, singly[-1].warm) == (None, False, True)


def test_pandas_in_pandas_out():
    made = Forecaster().forecast(pd.DataFrame(DATA))
    assert made.to_dict("records")[-1] == Forecaster().forecast(FRAME).row(-1, named=True)


def test_priming_saving_and_loading_change_nothing(tmp_path):
    settings = {"forecast.timezone": "Asia/Tokyo", "input.missing": -9999, "redis.url": "redis://:hunter2@localhost"}
    steady, stopped = Forecaster(3, 0.8, settings), Forecaster(3, 0.8, settings)
    steady.forecast(FRAME[:100])
    stopped.prime(FRAME[:100])
    stopped.save(tmp_path / "state")
    stopped.save(tmp_path / "state")
    assert_frame_equal(Forecaster.load(tmp_path / "state").forecast(FRAME[100:]), steady.forecast(FRAME[100:]))
    assert b"hunter2" not in (tmp_path / "state").read_bytes()


def test_a_damaged_file_is_refused(tmp_path):
    Forecaster().save(path := tmp_path / "state")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(StreamerError, match="damaged"):
        Forecaster.load(path)


def test_duplicate_late_missing_and_unreadable_readings():
    forecaster = Forecaster()
    forecaster.prime(FRAME)
    assert forecaster.update("a", DATA["time"][-1], {"x": DATA["x"][-1]}) == {}
    with pytest.raises(StreamerError, match="newer reading"):
        forecaster.update("a", START, {"x": 5})
    assert forecaster.update("a", START + timedelta(minutes=120), {"x": None})["x"].anomaly is None
    with pytest.raises(StreamerError, match="ISO 8601"):
        forecaster.update("a", "noon", {"x": 5})


def test_training_changes_the_model_only_when_it_is_promoted(tmp_path):
    forecaster = Forecaster(settings={"training.steps": 60})
    starter = forecaster.model
    assert (forecaster.train(FRAME[:5]).verdict, forecaster.model) == ("skipped", starter)
    walk = np.random.default_rng(0).normal(size=2003).cumsum()
    report = forecaster.train(
        pl.DataFrame({"time": 1_700_000_000 + np.arange(2000), "lead": walk[3:], "lag": walk[:-3]})
    )
    assert report.verdict == "promoted"
    forecaster.save(tmp_path / "state")
    assert Forecaster.load(tmp_path / "state").model == forecaster.model != starter


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, streamer; sys.exit(bool({'torch', 'polars', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
