import copy

import numpy as np
import pytest

from streamer.forecasting.model import Model
from streamer.storage.redis import connect_redis
from streamer.storage.registry import Registry


@pytest.fixture
async def redis(settings):
    async with connect_redis(settings.redis) as client:
        yield client


@pytest.fixture
def registry(redis, name):
    return Registry(redis, name)


@pytest.fixture
def model():
    """`model(1)`, `model(2)`: sound models, each with an id of its own."""
    return lambda number: Model(copy.deepcopy(Model.starter().network), trained_until=number)


@pytest.fixture
def fleet():
    """`fleet(0, 400)`: messages from four streams in which `echo` repeats `walk`, which only training can learn."""
    walks = np.random.default_rng(0).normal(size=(4, 2000)).cumsum(1).round(3).tolist()
    return lambda first, end: [
        {
            "stream": f"s{stream}",
            "timestamp": 1_700_000_000_000 + 60_000 * step,
            "walk": walk[step + 3],
            "echo": walk[step],
        }
        for step in range(first, end)
        for stream, walk in enumerate(walks)
    ]
