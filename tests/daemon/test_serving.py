"""The daemon on an ordinary day."""

import json
import time

import numpy as np

from testbed.fleet import CADENCE, EPOCH, another_model, promote

YESTERDAY = int(1000 * (time.time() - 86400))


def error_of(forecasts, truth):
    return np.mean(
        [abs(f["channels"]["a"]["forecast"] - truth[f["stream"], f["timestamp"] + CADENCE]) for f in forecasts]
    )


def test_every_reading_has_one_outcome_and_a_restart_changes_nothing(plant):
    plant.fleet.mishaps = 50
    # A session that runs out on a busy machine is logged as an error.
    worker = plant.start({"kafka.session_timeout": "30s"})
    plant.serve(1500)
    worker.wait_until(lambda: worker.metric("streamer_readings_total") >= 1530, "the count of every message")
    outcomes = {name: worker.metric("streamer_readings_total", outcome=name) for name in ("duplicate", "dead_letter")}
    assert worker.get("/healthz")[0] == 200
    assert worker.stop() == 0
    assert "error" not in {json.loads(line)["level"] for line in worker.log.splitlines()}

    plant.fleet.send(500)
    worker = plant.start()
    plant.serve(500)

    assert worker.log.count('"replay": 0') == 2
    assert plant.audit().faults == {}
    assert outcomes["duplicate"] == 10
    assert outcomes["duplicate"] + outcomes["dead_letter"] >= 29
    junk = next(letter for letter in plant.topics.consume(plant.kafka.dead_letter_topic) if letter.value == b"junk")
    assert junk.headers.keys() == {"reason", "detail", "topic", "partition", "offset"}
    assert (junk.headers["reason"], junk.headers["topic"]) == (b"unreadable", plant.topic.encode())


def test_a_new_group_primes_on_history_and_forecasts_better_for_it(make_plant, name):
    plant = make_plant()
    plant.fleet.send(4000)
    history = plant.group.ends()
    unprimed = {"kafka.group": f"{name}.cold", "kafka.output_topic": f"{name}.cold", "state.prime_records": 0}
    workers = [plant.start(unprimed, wait=False), plant.start(wait=False)]
    for worker in workers:
        worker.wait_until(worker.ready, "readiness")
    plant.serve(120)

    truth = {(r["stream"], r["timestamp"]): r["a"] for r in plant.topics.consume_json(plant.topic)}
    primed, cold = (
        [forecast for forecast in forecasts if forecast["timestamp"] < EPOCH + 205 * CADENCE]
        for forecasts in (plant.forecasts(120), plant.topics.consume_json(f"{name}.cold", 120))
    )
    assert len(primed) == len(cold) == 100
    assert all(forecast["warm"] for forecast in primed)
    assert error_of(primed, truth) < 0.5 * error_of(cold, truth)
    assert plant.audit(live_from=history).faults == {}
    assert '"median_depth": 200' in workers[1].log


def test_a_stream_is_primed_from_a_history_file_when_it_first_reports(plant, tmp_path):
    earlier = [json.loads(value) for _, value in plant.fleet.messages(2000)]
    overlap = {**earlier[-20], "timestamp": EPOCH + 500 * CADENCE}
    file = tmp_path / "history.jsonl"
    file.write_text("\n".join(map(json.dumps, [*earlier, overlap])))
    worker = plant.start({"state.history_files": file})
    assert worker.metric("streamer_streams") == 0

    plant.serve(10)

    assert [forecast["warm"] for forecast in plant.forecasts(10)] == [True] * 10
    assert worker.metric("streamer_streams") == 10


def test_a_model_is_swapped_under_traffic(plant):
    worker, model = plant.start(), another_model(1)
    plant.serve(100)
    with plant.fleet.sending(500):
        plant.serve()
        promote(plant.config["redis.url"], plant.kafka.group, model)
        worker.wait_until(lambda: worker.metric("streamer_model_info", model=model.id), "the swap")
    plant.serve(200)

    verdict = plant.audit(model)
    assert (verdict.faults, len(verdict.models)) == ({}, 2)
    assert worker.metric("streamer_recoveries_total") == 2


def test_a_missing_input_is_named_never_created_and_read_whole_when_it_comes(make_plant, name):
    plant = make_plant()
    plant.topics.delete(plant.topic)
    plant.topics.create(f"{name}.reading")
    worker = plant.start(wait=False)
    worker.wait_for_log(f"The nearest that exist: {name}.reading", count=2)
    assert worker.get("/readyz") == (503, f"waiting for the input topic {plant.topic}\n")
    assert plant.topic not in plant.topics.partitions()

    worker.freeze()
    plant.topics.create(plant.topic, 2)
    plant.fleet.send(100)
    worker.thaw()
    plant.serve()

    assert plant.audit().faults == {}


def test_a_pattern_takes_in_new_topics_but_never_the_output(plant, name):
    worker = plant.start({"kafka.input_pattern": f"{name}.*"})
    reading = {"stream": "pump", "timestamp": EPOCH, "a": 1}
    plant.topics.produce(plant.topic, [reading, b"junk"], key="pump")
    plant.topics.produce(plant.topics.create(f"{name}.later"), [reading])

    assert {forecast["topic"] for forecast in plant.forecasts(2)} == {plant.topic, f"{name}.later"}
    worker.wait_until(worker.ready, "readiness")
    assert worker.metric("streamer_partitions") == 3


def test_limits_refuse_with_a_reason_and_idle_streams_leave_memory_and_redis(make_plant, redis_client):
    limits = {"limits.message_bytes": 3000, "limits.nesting": 3, "limits.channels": 60, "limits.series": 62}
    plant = make_plant(limits | {"limits.idle": "1h", "limits.idle_after_one": "1h", "kafka.output_bytes": 4096}, 1)
    worker = plant.start()

    def wide(stream, channels):
        return {"stream": stream, "timestamp": EPOCH} | {f"channel{n}": n + 1 / 3 for n in range(channels)}

    refused = [b"1" * 3001, {"a": {"b": {"c": {"d": 1}}}}, wide("wider", 61), wide("wide", 60)]
    plant.topics.produce(plant.topic, [*refused, wide("narrow", 2), wide("more", 1)], key="key", timestamp=YESTERDAY)
    plant.serve()

    letters = plant.topics.consume(plant.kafka.dead_letter_topic, 5)
    reasons = [letter.headers["reason"].decode() for letter in letters]
    assert reasons == ["too_large", "too_deep", "too_many_channels", "too_large", "too_many_series"]
    assert b"kafka.output_bytes" in letters[3].headers["detail"]
    worker.wait_until(lambda: worker.metric("streamer_dead_letters_total") >= 5, "their count")
    assert all(worker.metric("streamer_dead_letters_total", reason=reason) for reason in reasons)
    assert [forecast["stream"] for forecast in plant.forecasts(1)] == ["narrow"]
    key = f"{plant.kafka.group}:checkpoint:{plant.topic}:0"
    worker.wait_until(lambda: redis_client.hexists(key, "row:narrow"), "a checkpoint")

    later = [{"stream": "late", "timestamp": EPOCH + minute * CADENCE, "a": 1} for minute in range(600)]
    plant.topics.produce(plant.topic, later[:-1], timestamp=YESTERDAY + 600 * CADENCE)
    # The partition is full until a checkpoint frees the idle streams, so only the last reading is sure of a place.
    worker.wait_until(lambda: worker.metric("streamer_streams_expired_total") == 2, "the idle streams to be freed")
    plant.topics.produce(plant.topic, later[-1:], timestamp=YESTERDAY + 600 * CADENCE)
    worker.wait_until(lambda: set(redis_client.hkeys(key)) == {b"fence", b"header", b"row:late"}, "the expiry")
    assert (worker.metric("streamer_streams"), worker.metric("streamer_streams_expired_total")) == (1, 2)


def test_a_checkpoint_writes_only_what_changed(make_plant):
    plant = make_plant(partitions=1, streams=300)
    worker = plant.start({"kafka.start": "earliest"})
    plant.serve(600)
    plant.checkpoint(worker)
    plant.serve(1)
    plant.checkpoint(worker)

    worker.wait_until(lambda: 0 < worker.metric("streamer_checkpoint_size_bytes") < 3 * 5000, "one row's checkpoint")
