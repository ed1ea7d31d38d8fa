"""Live quality, the allow-list and the health checks, on the real engine's forecasts."""

import asyncio
import dataclasses
import math
import time

import aiohttp
import numpy as np
import pytest

from streamer.errors import StreamerError
from streamer.forecasting.columns import Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.forecasting.rows import describe
from streamer.monitoring import server
from streamer.monitoring.health import Health
from streamer.monitoring.metrics import REGISTRY
from streamer.monitoring.quality import Quality
from streamer.monitoring.recorder import Recorder
from streamer.settings.loading import build_settings
from streamer.settings.monitoring import HttpSettings

STEPS, STREAMS = 600, 20
NAMES = [f"s{number}" for number in range(STREAMS)]
NOISE = np.random.default_rng(0).normal(size=(STEPS, STREAMS))
WALKS = NOISE.cumsum(0)
CYCLES = np.sin(np.arange(STEPS)[:, None] / 4 + np.arange(STREAMS)) + 0.01 * NOISE


def fleet(values):
    step, stream = np.indices(values.shape).reshape(2, -1)
    return Readings.from_table(NAMES, stream, 1_800_000_000_000 + 1000 * step, ["x"], values.ravel())


def quality_of(values):
    """Overall and per stream, at one step a second."""
    engine, quality, readings = Engine(Model.starter()), Quality(window=200), fleet(values)
    for step in range(0, STEPS, 20):
        quality.add(engine.forecast(readings[step * STREAMS : (step + 20) * STREAMS]), now=step)
    return quality, [describe(row)["channels"]["x"] for row in engine.dump(NAMES)]


def sample(name, **labels):
    return REGISTRY.get_sample_value(f"streamer_{name}", labels)


def test_a_random_walk_is_reported_to_have_no_skill():
    overall, streams = quality_of(WALKS)
    assert -0.05 < overall.skill < 0.01
    assert all(-0.15 < stream["skill"] < 0.05 for stream in streams)
    assert overall.coverage == pytest.approx(0.9, abs=0.03)
    assert np.mean([stream["coverage"] for stream in streams]) == pytest.approx(0.9, abs=0.03)
    assert overall.anomaly_rate < 0.005


def test_skill_is_high_on_cycles_and_falls_when_they_end():
    overall, streams = quality_of(CYCLES)
    assert overall.skill > 0.6
    assert all(stream["skill"] > 0.6 for stream in streams)
    assert quality_of(np.concatenate([CYCLES[:150], 0.1 * WALKS[150:]]))[0].skill < 0.1


def test_one_wild_series_does_not_speak_for_the_fleet():
    values = CYCLES.copy()
    values[:, 0] = 7
    values[-50::10, 0] = 1e12
    assert quality_of(values)[0].skill == pytest.approx(quality_of(CYCLES)[0].skill, abs=0.05)


def test_a_few_readings_give_no_figure():
    quality = Quality(window=300)
    quality.add(Engine(Model.starter()).forecast(fleet(WALKS[:5])), now=0)
    assert all(map(math.isnan, (quality.skill, quality.coverage, quality.anomaly_rate)))


def test_a_batch_is_counted_and_only_listed_streams_are_exported():
    def counts():
        outcomes = [sample("readings_total", outcome=outcome) for outcome in ("forecast", "duplicate", "dead_letter")]
        return np.array([*outcomes, *(sample("latency_seconds_bucket", le=bound) for bound in ("60.0", "600.0"))])

    recorder, before = Recorder(build_settings({"monitoring.streams": "s3,absent"})), counts()
    readings = fleet(CYCLES[:3])[np.r_[0:60, 59]]
    readings = dataclasses.replace(readings, record_time=np.full(61, int(1000 * time.time()) - 100_000))
    forecasts = Engine(Model.starter()).forecast(readings)
    recorder.observe(forecasts)
    recorder.record(forecasts.readings.record_time[forecasts.outcome == 0], int((forecasts.outcome == 1).sum()))
    recorder.record_dead_letters(["late", "time", "late"])

    assert (counts() - before).tolist() == [60, 1, 3, 0, 60]
    exported = [one for family in REGISTRY.collect() for one in family.samples if "stream" in one.labels]
    assert {one.labels["stream"] for one in exported} == {"s3"}
    newest = [CYCLES[2, 3], *(column[43, 0] for column in (forecasts.forecast, forecasts.lower, forecasts.upper))]
    assert [one.value for one in exported] == newest
    recorder.forget_watched()
    assert sample("watched_value", stream="s3", channel="x") is None


def test_the_allow_list_is_bounded():
    with pytest.raises(StreamerError, match=r"monitoring\.streams.*50"):
        build_settings({"monitoring.streams": [str(number) for number in range(51)]})


async def test_readiness_waits_for_state_and_health_fails_when_the_loop_stops_turning():
    health = Health(stuck_after=3600)
    async with server.serve(HttpSettings(port=0), health, lambda: None) as url, aiohttp.ClientSession(url) as client:

        async def get(path):
            async with client.get(path) as response:
                return response.status, (await response.text()).strip()

        health.waiting_for = "Kafka"
        assert await get("/readyz") == (503, "waiting for Kafka")
        assert await get("/healthz") == (200, "ok")
        health.waiting_for = None
        assert await get("/readyz") == (200, "ok")

    async with (
        server.serve(HttpSettings(port=0), Health(stuck_after=0.01), lambda: None) as url,
        aiohttp.ClientSession(url) as client,
    ):
        await asyncio.sleep(0.02)
        assert await get("/healthz") == (503, "the serving loop is stuck")
        with pytest.raises(StreamerError, match=r"its own http\.port"):
            await server.serve(HttpSettings(port=int(url.rpartition(":")[2])), health, lambda: None).__aenter__()
