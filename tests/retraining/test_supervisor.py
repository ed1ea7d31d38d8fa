"""Real workers with real trainers beside them."""

import asyncio
import json

import msgspec
import psutil
import pytest

from streamer.service.retraining.lease import Lease
from streamer.service.retraining.process import dump_settings
from streamer.settings import Settings
from streamer.settings.loading import build_settings
from testbed.process import wait_for

QUICK = {"training.every": "1h", "training.first_after": "1s", "training.steps": 20}


@pytest.fixture
def feed(topics, config, fleet):
    """Sends the fleet's next readings, and returns their forecasts."""
    topic, sent = topics.create(config["kafka.input_topic"]), []

    def send(steps, served=True):
        messages = fleet(len(sent) // 4, len(sent) // 4 + steps)
        topics.produce(topic, messages)
        sent.extend([served] * len(messages))
        return topics.consume_json(config["kafka.output_topic"], sum(sent))[-len(messages) :] if served else None

    return send


def trainer_of(daemon, other_than=None):
    def briefed():
        children = psutil.Process(daemon.pid).children()
        return next((child for child in children if child != other_than and child.nice() == 19), None)

    return daemon.wait_until(briefed, "a trainer")


def rounds(redis_client, name):
    return json.loads(redis_client.hget(f"{name}:models", "index") or "{}").get("rounds", [])


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_one_of_two_workers_trains_and_both_take_up_the_model(start_daemon, feed, redis_client, name):
    feed(600, served=False)
    workers = [start_daemon(QUICK, wait=False) for _ in range(2)]
    (record,) = workers[0].wait_until(lambda: rounds(redis_client, name), "a round", 240)
    assert record["verdict"] == "promoted", record["reason"]
    wait_for(lambda: sum(worker.metric("streamer_retrains_total", verdict="promoted") for worker in workers))
    wait_for(lambda: all(record["model"] in worker.get("/metrics")[1] for worker in workers))
    forecasts = feed(5)
    assert {forecast["model"] for forecast in forecasts} == {record["model"]}
    assert len(rounds(redis_client, name)) == sum(worker.log.count('"why": "first start"') for worker in workers) == 1


def test_trainer_that_crashes_or_hangs_leaves_serving_untouched(start_daemon, feed, redis_client, name):
    daemon = start_daemon(QUICK | {"training.budget": "1s", "training.grace": "3s", "training.every": "2s"})
    crashed = trainer_of(daemon)
    crashed.kill()
    hung = trainer_of(daemon, other_than=crashed)
    hung.suspend()
    forecasts = feed(5)
    wait_for(lambda: len(rounds(redis_client, name)) >= 2)
    first, second, *_ = rounds(redis_client, name)
    assert (first["verdict"], second["verdict"]) == ("failed", "failed")
    assert "signal 9" in first["reason"]
    assert "hung" in second["reason"]
    assert gone(hung)
    forecasts += feed(5)
    assert [forecast["offset"] for forecast in forecasts] == list(range(40))
    assert {forecast["model"] for forecast in forecasts} == {first["against"]}
    assert daemon.metric("streamer_retrains_total", verdict="failed") >= 2

    last = trainer_of(daemon, other_than=hung)
    last.suspend()
    assert daemon.stop() == 0
    assert gone(last)
    assert not redis_client.exists(f"{name}:trainer")


def test_trainer_dies_with_its_worker_and_shows_no_secret(start_daemon, feed, private_redis, tmp_path):
    redis = private_redis(["requirepass hunter2"])
    (file := tmp_path / "streamer.yaml").write_text("redis: {password: hunter2}")
    daemon = start_daemon(QUICK | {"redis.url": f"{redis.url}?socket_timeout=600"}, "run", "--config", file)
    trainer = trainer_of(daemon)
    redis.freeze()  # The round cannot end by itself now.
    assert "hunter2" not in f"{trainer.cmdline()} {trainer.environ()}"
    daemon.kill()
    assert wait_for(lambda: gone(trainer), "the trainer's end")


def test_settings_reach_the_child_unchanged():
    settings = build_settings(
        {
            "redis.url": "redis://:hunter2@localhost",
            "kafka.tls.ca_file": __file__,
            "kafka.sasl": {
                "mechanism": "OAUTHBEARER",
                "username": "a",
                "password": "b",
                "token_url": "http://localhost/t",
            },
            "kafka.input_pattern": r"site\..*",
            "forecast.timezone": "Europe/Berlin",
            "forecast.bounds": {"level": {"min": 0}},
            "input.missing": "-9999",
            "training.every": "off",
        }
    )
    assert Settings.model_validate(msgspec.json.decode(dump_settings(settings))) == settings


async def test_lease_is_exclusive_and_knows_when_it_is_lost(redis, name):
    first, second = Lease(redis, name), Lease(redis, name)
    assert await first.take()
    async with first.kept():
        assert not await second.take()
        assert await redis.ttl(f"{name}:trainer") > 0
        await redis.delete(f"{name}:trainer")
        assert await second.take()
        async with asyncio.timeout(60):
            while not first.lost:
                await asyncio.sleep(0.1)
    assert not await first.take()
    async with second.kept():
        pass
    assert await first.take()
