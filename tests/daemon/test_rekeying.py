"""Topics whose partitions do not keep a stream together."""

import json
import random
import time

import pytest

from streamer.forecasting.columns import Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from testbed.fleet import CADENCE, EPOCH

PARTITIONS = 4


@pytest.fixture
def plant(make_plant):
    # A transaction shows on one partition after another, and a busy broker can take longer than the usual wait.
    return make_plant({"kafka.session_timeout": "1500ms", "kafka.rekey_wait": "1s"}, partitions=PARTITIONS, streams=5)


def scatter(plant, values, keyed=False):
    """Each to a random partition, many in one millisecond, in one transaction."""
    draw = random.Random(plant.fleet.sent)
    producer = plant.topics.producer({"transactional.id": f"{plant.kafka.group}.sensors"})
    producer.init_transactions(60)
    producer.begin_transaction()
    for value in values:
        producer.produce(plant.topic, value, draw.randbytes(4).hex() if keyed else None, draw.randrange(PARTITIONS))
    producer.commit_transaction(60)


def readings(plant, count):
    return [value for _, value in plant.fleet.messages(count)]


def assert_as_if_keyed(plant, skipped=0):
    """Each reading after the first `skipped` has one forecast: that of one state a stream, fed in time order."""
    records = sorted(plant.topics.consume(plant.topic), key=lambda record: record.json()["timestamp"])
    sent = [record.json() for record in records]
    streams, times = [reading["stream"] for reading in sent], [reading["timestamp"] for reading in sent]
    values = [[reading[channel] for channel in "abc"] for reading in sent]
    keyed = Engine(Model.starter()).forecast(Readings.from_table(streams, range(len(sent)), times, "abc", values))
    places = [(record.partition, record.offset) for record in records]
    expected = dict(list(zip(places, keyed.forecast[::3, 0], strict=True))[skipped:])

    forecasts = plant.forecasts(len(expected))
    assert len(forecasts) == len(expected)
    given = {(f["partition"], f["offset"]): f["channels"]["a"]["forecast"] for f in forecasts}
    assert given == pytest.approx(expected, abs=1e-3)


def test_keyless_records_are_rekeyed_exactly_once_through_a_crash(plant, redis_client, tmp_path):
    armed = tmp_path / "armed"
    crashing = f"""
import os
from aiokafka import AIOKafkaProducer
commit = AIOKafkaProducer.commit_transaction
def fatal(self):
    if self._txn_manager.transactional_id.endswith(":rekey") and os.path.exists({str(armed)!r}):
        os.kill(os.getpid(), 9)
    return commit(self)
AIOKafkaProducer.commit_transaction = fatal
"""
    worker = plant.start(after=crashing)
    scatter(plant, readings(plant, 300))
    plant.forecasts(300)
    armed.touch()
    scatter(plant, readings(plant, 300))
    worker.wait()
    assert "its records have no key" in worker.log

    workers = [plant.start(wait=False), plant.start(wait=False)]
    scatter(plant, readings(plant, 300))

    assert_as_if_keyed(plant)
    assert not redis_client.keys(f"{plant.kafka.group}:checkpoint:{plant.topic}:*")
    assert [worker.stop() for worker in workers if worker.wait_until(worker.ready, "readiness")] == [0, 0]


def test_random_keys_are_seen_in_a_sample_and_the_history_only_primes(plant):
    scatter(plant, readings(plant, 500), keyed=True)
    # The sample would miss the partitions whose markers are still on their way.
    plant.topics.consume(plant.topic, 500)
    worker = plant.start()
    scatter(plant, readings(plant, 100), keyed=True)

    assert_as_if_keyed(plant, skipped=500)
    assert "its keys scatter a stream" in worker.log
    assert worker.metric("streamer_readings_total", outcome="duplicate") == 0


def test_a_message_is_shared_out_among_its_streams_and_dead_letters_point_at_the_original(plant):
    plant.start({"kafka.rekey": "always"})
    many = [{"stream": f"s{number}", "timestamp": EPOCH, "a": number} for number in range(20)]
    late = json.dumps({"stream": "s3", "timestamp": EPOCH - CADENCE, "a": 1}).encode()
    messages = [b"junk", json.dumps([*many, {"stream": "s20", "timestamp": "never", "a": 1}]).encode(), late]
    for age, message in zip((3000, 2000, 1000), messages, strict=True):
        plant.topics.produce(
            plant.topic, [message], key="gateway", partition=2, timestamp=int(1000 * time.time()) - age
        )

    forecasts = plant.forecasts(20)
    assert sorted((f["partition"], f["offset"], f["index"]) for f in forecasts) == [(2, 1, n) for n in range(20)]
    letters = plant.topics.consume(plant.kafka.dead_letter_topic, 3)
    letters.sort(key=lambda letter: letter.headers["offset"])
    assert [(letter.key, letter.value) for letter in letters] == [(b"gateway", message) for message in messages]
    places = [
        [letter.headers[name].decode() for name in ("topic", "partition", "offset", "reason")] for letter in letters
    ]
    assert places == [[plant.topic, "2", str(at), why] for at, why in enumerate(["unreadable", "time", "late"])]


def test_a_stray_keyless_record_does_not_rekey_a_keyed_topic(plant):
    plant.fleet.send(100)
    plant.topics.produce(plant.topic, readings(plant, 1), partition=0)
    plant.start({"kafka.start": "earliest"})

    assert len(plant.forecasts(101)) == 101
    assert plant.kafka.rekeyed(plant.topic) not in plant.topics.partitions()
