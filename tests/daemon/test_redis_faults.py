"""Redis goes down, forgets, fills up, or gives back something else."""

import pytest
import redis

from testbed.fleet import another_model, promote


@pytest.fixture
def server(private_redis):
    return private_redis()


@pytest.fixture
def client(server):
    with redis.Redis.from_url(server.url) as client:
        yield client


@pytest.fixture
def plant(make_plant, server):
    # With no history to fall back on, only a sound checkpoint gives the same forecasts.
    return make_plant({"redis.url": server.url, "state.prime_records": 0, "kafka.session_timeout": "1500ms"})


def test_forecasts_go_on_and_the_checkpoint_heals_after_an_outage_a_roll_back_a_flush_and_a_full_memory(
    plant, server, client
):
    worker = plant.start()
    plant.serve(400)
    plant.checkpoint(worker)
    client.save()
    plant.serve(400)
    plant.checkpoint(worker)

    server.kill()
    plant.serve(1)
    worker.wait_until(lambda: worker.metric("streamer_redis_up") == 0, "the alarm")
    worker.wait_until(lambda: worker.metric("streamer_checkpoint_failures_total"), "a failed checkpoint")
    assert worker.ready()
    assert worker.metric("streamer_checkpoint_age_seconds") > 0
    server.start()
    worker.wait_for_log("Redis has lost or changed a checkpoint", 2)
    assert worker.stop() == 0

    worker = plant.start()
    plant.serve(400)
    plant.checkpoint(worker)
    client.flushall()
    worker.wait_for_log("Redis has lost or changed a checkpoint", 2)
    plant.checkpoint(worker)

    client.config_set("maxmemory", 1)
    plant.serve(400)
    worker.wait_for_log("OutOfMemory")
    worker.kill()
    worker = plant.start()
    plant.serve(400)
    client.config_set("maxmemory", 0)
    plant.checkpoint(worker)

    assert plant.audit().faults == {}
    assert worker.metric("streamer_recoveries_total", cause="checkpoint") == 2


def test_state_is_rebuilt_from_the_topic_when_redis_is_empty_or_stays_down(plant, server, client):
    history = {"state.prime_records": 100_000, "state.redis_wait": "500ms"}
    worker = plant.start(history)
    plant.serve(400)
    assert worker.stop() == 0

    client.flushall()
    worker = plant.start(history)
    plant.serve(400)
    assert worker.stop() == 0
    client.save()

    server.kill()
    worker = plant.start(history)
    plant.serve(400)
    assert "Redis is still down" in worker.log
    server.start()
    plant.checkpoint(worker)
    assert worker.stop() == 0

    worker = plant.start()
    plant.serve(400)
    assert plant.audit().faults == {}


def test_damaged_rows_headers_and_models_are_never_served(plant, client):
    good, damaged = another_model(1), another_model(2)
    promote(plant.config["redis.url"], plant.kafka.group, good)
    worker = plant.start()
    plant.serve(1000)
    assert worker.stop() == 0

    def flip_a_bit(key, field):
        stored = bytearray(client.hget(key, field))
        stored[len(stored) // 2] ^= 1
        client.hset(key, field, bytes(stored))

    first, second = (f"{plant.kafka.group}:checkpoint:{plant.topic}:{number}" for number in range(2))
    flip_a_bit(first, next(field for field in client.hkeys(first) if field.startswith(b"row:")))
    flip_a_bit(second, "header")
    promote(plant.config["redis.url"], plant.kafka.group, damaged)
    flip_a_bit(f"{plant.kafka.group}:models", f"model:{damaged.id}")
    worker = plant.start({"state.prime_records": 100_000})
    assert worker.metric("streamer_damaged_rows_total") == 1
    assert worker.metric("streamer_recoveries_total", cause="topic") == 1
    assert worker.stop() == 0

    worker = plant.start()
    plant.serve(200)
    verdict = plant.audit(good, damaged)
    assert (verdict.faults, verdict.models) == ({}, {good.id})
    assert worker.metric("streamer_damaged_rows_total") == 0
