"""Training starts from saved rows, and never from one that has seen its readings."""

import dataclasses

import numpy as np
import pytest
from aiokafka import TopicPartition

from streamer.forecasting.columns import Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.forecasting.rows import describe
from streamer.service.retraining.warm_start import WarmStart, qualify
from streamer.storage.checkpoints import Checkpoint

MINUTE = 60_000


def readings(first, end, stream="pump"):
    steps = np.arange(first, end)
    return Readings.from_table([stream], np.zeros(len(steps)), steps * MINUTE, ["level"], np.sin(steps / 5))


@pytest.fixture
def round_at(redis, settings):
    """Serves up to minute `now`, checkpoints, and samples the `window` before. Gives the minute that it starts from."""
    (topic,) = settings.kafka.input_topic
    engine, served = Engine(Model.starter()), [0]

    async def run(now, window, checkpoint_topic=topic, stream="pump"):
        engine.prime(readings(served[-1], now, stream))
        served.append(now)
        checkpoint = Checkpoint(redis, settings.kafka.group, TopicPartition(checkpoint_topic, 3))
        await checkpoint.header()
        await checkpoint.write({stream: engine.dump([stream])[0]})
        sample = dataclasses.replace(readings(max(0, now - window), now), streams=qualify(topic, [stream]))
        rows = await WarmStart(redis, settings.kafka).rows_before(sample)
        return next((describe(row)["channels"]["level"]["time"] // MINUTE for row in rows.values()), None)

    return run


@pytest.mark.parametrize("window", [5, 40, 200])
async def test_start_follows_close_behind_the_sample_and_never_enters_it(round_at, window):
    for now in range(10, 800, 10):
        start = await round_at(now, window)
        if now - window < 10:
            assert start is None
        else:
            assert now - window - (window + 10) <= start < now - window


async def test_rows_of_a_rekeyed_topic_are_found(round_at, settings):
    internal = settings.kafka.rekeyed(settings.kafka.input_topic[0])
    assert [await round_at(now, 50, internal) for now in (100, 200)] == [None, 99]


async def test_damaged_copies_are_passed_over_and_unsampled_streams_forgotten(round_at, redis_client, name):
    await round_at(100, 50)
    (key,) = redis_client.keys(f"{name}:trainer:rows*")
    ((field, saved),) = redis_client.hgetall(key).items()
    redis_client.hset(key, field, saved[:-9] + b"damaged!!")
    assert await round_at(200, 50) is None
    assert await round_at(300, 50) == 199
    await round_at(400, 50, stream="fan")
    assert redis_client.hkeys(key) == [field.replace(b"pump", b"fan")]
