"""Small fleets with known futures."""

import numpy as np
import polars as pl
import pytest
import torch

from streamer.evaluation import backtest

START, HOUR = 1_800_000_000_000, 3_600_000


@pytest.fixture(autouse=True, scope="package")
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def hourly():
    """`hourly(flow=values)`: a frame from arrays of shape (readings) or (readings, streams)."""

    def make(names=None, **channels):
        columns = {name: np.reshape(values, (len(values), -1)) for name, values in channels.items()}
        readings, streams = next(iter(columns.values())).shape
        return pl.DataFrame(
            {
                "stream": np.tile(names or [f"pump-{number}" for number in range(streams)], readings),
                "timestamp": START + HOUR * np.arange(readings).repeat(streams),
                **{name: values.ravel() for name, values in columns.items()},
            }
        )

    return make


@pytest.fixture(scope="session")
def cycles():
    """`cycles(readings, streams)`: noisy daily cycles, for `hourly`."""

    def make(readings, streams=1, noise=0.3, seed=0):
        random = np.random.default_rng(seed)
        phase = 2 * np.pi * np.arange(readings)[:, None] / 24 + random.uniform(0, 6, streams)
        return 50 + 10 * np.sin(phase) + random.normal(0, noise, (readings, streams))

    return make


@pytest.fixture(scope="session")
def untrained():
    """`backtest` with retraining off, and no contenders unless they are named."""

    def run(data, horizon=None, compare="none", settings=None, **options):
        return backtest(
            data, horizon, compare=compare, settings={"training.every": "off", **(settings or {})}, **options
        )

    return run
