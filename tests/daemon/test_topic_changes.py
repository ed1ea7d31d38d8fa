"""Offsets, topics and partitions that change under a group."""

import asyncio
import json
import time

import aiokafka
import pytest
from confluent_kafka import TopicPartition

from streamer.storage.consumer import hold, open_consumer
from streamer.storage.kafka import connect_admin
from testbed.fleet import Fleet
from testbed.process import wait_for


@pytest.fixture
def plant(make_plant):
    return make_plant(partitions=1)


def serve_and_stop(plant, count):
    worker = plant.start()
    plant.serve(count)
    assert worker.stop() == 0
    await_empty_group(plant)
    return worker


def await_empty_group(plant):
    """Kafka lets a group be deleted, or its offsets be set from outside, only while it has no member."""
    group, admin = plant.kafka.group, plant.topics.admin
    wait_for(lambda: not admin.describe_consumer_groups([group])[group].result().members, "the group to be empty")


def offsets(plant, count):
    return [forecast["offset"] for forecast in plant.forecasts(count)]


def recreate(plant):
    plant.topics.delete(plant.topic)
    wait_for(lambda: plant.topic not in plant.topics.partitions())
    plant.topics.create(plant.topic)
    # The old producer's sequence numbers mean nothing to the new topic.
    plant.fleet = Fleet(plant.topics, plant.topic)


def test_records_that_aged_out_are_counted_and_the_state_is_kept(plant):
    def send_and_lose(count, before):
        plant.fleet.send(count)
        plant.topics.delete_records(plant.topic, 0, before)

    serve_and_stop(plant, 1000)
    send_and_lose(100, before=1040)
    worker = plant.start({"kafka.session_timeout": "60s"})
    plant.serve()
    plant.checkpoint(worker)

    worker.freeze()
    time.sleep(2)  # Its last fetch comes back empty.
    send_and_lose(100, before=1110)
    worker.thaw()

    assert offsets(plant, 1150) == [*range(1000), *range(1040, 1100), *range(1110, 1200)]
    assert plant.forecasts()[-1]["warm"]
    assert worker.metric("streamer_records_aged_out_total") == 50
    assert "Records aged out" in worker.log


def test_a_group_whose_offsets_are_gone_goes_on_from_its_checkpoint(plant):
    serve_and_stop(plant, 200)
    plant.fleet.send(100)
    plant.topics.admin.delete_consumer_groups([plant.kafka.group])[plant.kafka.group].result()

    worker = serve_and_stop(plant, 100)

    assert plant.audit().faults == {}
    assert "The committed offset is gone" in worker.log


@pytest.mark.parametrize("since", ["checkpointed", "primed anew", "served anew"])
def test_an_offset_that_the_broker_has_let_fall_back_repeats_nothing(plant, redis_client, since):
    serve_and_stop(plant, 100)
    place = aiokafka.TopicPartition(plant.topic, 0)

    async def read():  # librdkafka garbles an offset's metadata.
        async with connect_admin(plant.kafka) as admin:
            return await admin.list_consumer_group_offsets(plant.kafka.group, partitions=[place])

    old = asyncio.run(read())
    serve_and_stop(plant, 100)
    if since != "checkpointed":
        redis_client.delete(f"{plant.kafka.group}:checkpoint:{plant.topic}:0")
    worker = plant.start({"state.checkpoint_every": "1h"})
    if since != "primed anew":
        plant.fleet.send(100)
        plant.topics.produce(plant.topic, [b"unreadable"], key="key")
        plant.serve()
    worker.kill()

    async def fall_back():
        async with open_consumer(plant.kafka, group_id=plant.kafka.group) as consumer:
            hold(consumer, [place])
            await consumer.commit(old)

    await_empty_group(plant)
    asyncio.run(fall_back())
    worker = serve_and_stop(plant, 100)

    assert plant.audit().faults == {}
    assert "has fallen back" in worker.log


def test_an_offset_that_was_reset_is_obeyed_with_the_state_of_that_moment(plant):
    serve_and_stop(plant, 300)
    plant.group.consumer.commit(offsets=[TopicPartition(plant.topic, 0, 200)], asynchronous=False)

    worker = serve_and_stop(plant, 0)

    assert offsets(plant, 400) == [*range(300), *range(200, 300)]
    assert plant.audit().faults == {"doubled": 100}
    assert "The committed offset was reset" in worker.log


@pytest.mark.parametrize("history", [0, 20])
def test_the_output_of_a_deleted_topic_does_not_pass_for_that_of_its_successor(plant, history):
    plant.fleet.send(history)
    worker = plant.start({"state.checkpoint_every": "1h"})
    plant.serve(50)
    plant.forecasts(50)
    worker.kill()
    recreate(plant)
    plant.fleet.send(100)

    plant.start()

    assert offsets(plant, 150)[50:] == list(range(100))


def test_a_recreated_topic_is_read_from_its_beginning_whether_or_not_the_worker_saw_it_go(plant):
    def serves_anew(worker, count, before):
        assert offsets(plant, before + count)[before:] == list(range(count))
        assert "The topic was deleted and created again" in worker.log
        plant.checkpoint(worker)

    serve_and_stop(plant, 100)
    recreate(plant)
    plant.fleet.send(150)
    serves_anew(worker := plant.start(), 150, before=100)

    recreate(plant)
    plant.fleet.send(50)
    serves_anew(worker, 50, before=250)

    # It misses the deletion, and the new topic has outgrown its position.
    worker.freeze()
    recreate(plant)
    plant.fleet.send(200)
    wait_for(lambda: plant.group.committed()[0] < 0, "Kafka to drop the old topic's offset")
    time.sleep(1.5)  # At least this long without a commit makes a worker look at its offset.
    worker.thaw()
    serves_anew(worker, 200, before=300)


def test_streams_carry_on_in_an_added_partition_from_its_first_record(plant):
    worker = plant.start()
    plant.serve(1000)
    worker.freeze()
    plant.topics.grow(plant.topic, 3)
    plant.fleet.notice_partitions()
    plant.fleet.send(1000)
    worker.thaw()
    plant.serve()

    assert plant.audit().faults == {}
    assert {forecast["partition"] for forecast in plant.forecasts(2000)[-1000:]} == {0, 1, 2}
    assert worker.stop() == 0
    plant.start()
    assert not [topic for topic in plant.topics.partitions() if topic.startswith(plant.kafka.rekeyed(""))]


def test_history_may_end_in_transaction_markers_and_aborted_readings_never_count(plant):
    producer = plant.topics.producer({"transactional.id": f"{plant.kafka.group}.sensors"})
    producer.init_transactions(60)

    def send(count, end):
        producer.begin_transaction()
        for key, value in plant.fleet.messages(count):
            producer.produce(plant.topic, value, key)
        producer.flush(60)
        end(60)

    send(200, producer.commit_transaction)
    send(20, producer.abort_transaction)
    wait_for(lambda: plant.group.ends() == [222])
    worker = plant.start()
    send(20, producer.commit_transaction)
    send(20, producer.abort_transaction)

    assert offsets(plant, 20) == list(range(222, 242))
    primed = next(line for line in map(json.loads, worker.log.splitlines()) if line["event"] == "Serving a partition")
    assert primed["median_depth"] == 10
    worker.wait_until(lambda: 'partition="0"' in worker.get("/metrics")[1], "the lag")
    worker.wait_until(lambda: worker.metric("streamer_lag_records") == 0, "no lag")


def test_a_batch_that_the_broker_refuses_commits_nothing_and_names_the_setting(plant):
    plant.topics.create(plant.kafka.output_topic, config={"max.message.bytes": "10000"})
    plant.fleet.send(500)

    worker = plant.start({"kafka.start": "earliest"}, wait=False)
    assert worker.wait() == 1
    assert "Lower kafka.output_bytes" in worker.log
    assert plant.group.committed()[0] == len(plant.forecasts()) < 500

    plant.start({"kafka.output_bytes": 9000})
    plant.serve()
    assert plant.audit().faults == {}
