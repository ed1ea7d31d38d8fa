"""Brokers that are late, restart, fail over, stall, or cannot do transactions."""

import psutil
import pytest
from confluent_kafka import Producer

from testbed.forked import ForkedDaemon
from testbed.proxy import REQUESTS, ProxiedKafka


@pytest.fixture(scope="module")
def proxy(kafka_installed, tmp_path_factory):
    with ProxiedKafka(tmp_path_factory.mktemp("kafka")) as proxy:
        yield proxy


@pytest.fixture
def behind_proxy(make_plant, proxy):
    def make(overrides, **shape):
        overrides = {"kafka.bootstrap_servers": proxy.address, **overrides}
        return make_plant(overrides, direct_address=proxy.kafka.address, **shape)

    return make


def test_servers_that_come_late_are_waited_for_and_a_broker_may_restart(behind_proxy, proxy, private_redis):
    server = private_redis()
    plant = behind_proxy({"redis.url": server.url, "kafka.start": "earliest"})
    server.kill()
    proxy.kafka.brokers[0].stop()
    worker = plant.start(wait=False)
    worker.wait_for_log("Waiting for Kafka")
    assert (worker.get("/readyz"), worker.get("/healthz")[0]) == ((503, "waiting for Kafka\n"), 200)
    proxy.kafka.start()
    worker.wait_for_log("Waiting for Redis")
    server.start()

    plant.serve(100)
    with plant.fleet.sending(300):
        plant.serve()
        proxy.kafka.brokers[0].stop()
        proxy.kafka.start()
    plant.serve(100)

    assert plant.audit().faults == {}


def test_connections_cut_or_stalled_in_the_middle_of_a_commit(behind_proxy, proxy):
    plant = behind_proxy({"kafka.commit_timeout": "2s", "kafka.session_timeout": "10s"})
    worker = plant.start()
    with plant.fleet.sending(300):
        for request in REQUESTS:
            proxy.cut_after(request)
            assert proxy.sprung.wait(120)
            plant.serve()
        # Both arrive after the worker has given up on them.
        for request in ("Produce", "EndTxn"):
            doubts = worker.log.count("In doubt")
            proxy.stall_at(request)
            assert proxy.sprung.wait(120)
            worker.wait_until(lambda: worker.metric("streamer_partitions", state="serving") == 0, "both commits' doubt")
            proxy.mend()
            plant.serve()
    plant.serve()

    assert doubts
    assert plant.audit().faults == {}


def test_a_slow_output_pushes_back_and_memory_stays_flat(behind_proxy, proxy):
    plant = behind_proxy({"kafka.commit_timeout": "5m"}, partitions=1)
    worker = plant.start()
    plant.serve(20_000)
    memory = psutil.Process(worker.pid).memory_info
    before, proxy.delay = memory().rss, 0.3
    plant.fleet.send(400_000)
    answered = worker.metric("streamer_readings_total")
    worker.wait_until(lambda: worker.metric("streamer_readings_total") > answered + 10_000, "slow progress")
    # The backlog would take over 100 MB as records, and over 200 MB as forecasts.
    worker.wait_until(lambda: worker.metric("streamer_lag_records") > 200_000, "the backlog to show")
    grown, proxy.delay = memory().rss - before, 0

    assert grown < 80e6
    plant.serve()


def test_a_backlog_too_slow_for_one_commit_goes_in_smaller_ones(behind_proxy, proxy):
    slow = {"kafka.commit_timeout": "3s", "kafka.output_bytes": 30_000, "kafka.start": "earliest"}
    plant = behind_proxy(slow, partitions=1)
    plant.fleet.send(4000)
    proxy.delay = 0.1  # for each of some fifty batches
    try:
        plant.start()
        plant.serve()
    finally:
        proxy.delay = 0

    assert plant.audit().faults == {}


@pytest.fixture(scope="module")
def between_brokers(kafka_installed, tmp_path_factory):
    with ProxiedKafka(tmp_path_factory.mktemp("kafka"), properties={"inter.broker.listener.name": "PROXIED"}) as proxy:
        yield proxy


@pytest.mark.parametrize(("rekey", "fence"), [("never", "0"), ("always", "rekey")])
def test_a_commit_whose_markers_were_skipped_is_not_repeated(make_plant, between_brokers, rekey, fence):
    plant = make_plant({"kafka.bootstrap_servers": between_brokers.kafka.address, "kafka.rekey": rekey}, partitions=1)
    worker = plant.start()
    plant.serve(20)
    plant.forecasts(20)
    between_brokers.sprung.clear()
    between_brokers.skips_markers = True
    plant.fleet.send(20)
    assert between_brokers.sprung.wait(120)
    worker.kill()
    # This waits until the coordinator is done with that commit.
    plant.topics.producer({"transactional.id": f"{plant.kafka.group}:{plant.topic}:{fence}"}).init_transactions(120)
    between_brokers.skips_markers = False
    assert plant.group.committed() == [20]

    successor = plant.start()
    plant.serve(20)
    plant.forecasts(60)

    assert successor.metric("streamer_readings_total", outcome="duplicate") == 0
    assert plant.audit().faults == {}


def test_an_abort_whose_markers_were_skipped_is_not_turned_into_a_commit(make_plant, between_brokers):
    dying = """
import os
from streamer.storage.outlet import AIOKafkaProducer as Producer
send = Producer.send_offsets_to_transaction
Producer.send_offsets_to_transaction = lambda self, offsets, group: (
    os._exit(9) if any(position.offset > 20 for position in offsets.values()) else send(self, offsets, group)
)
"""
    overrides = {"kafka.bootstrap_servers": between_brokers.kafka.address, "kafka.commit_timeout": "3s"}
    plant = make_plant(overrides, partitions=1)
    worker = plant.start(after=dying)
    plant.serve(20)
    plant.forecasts(20)
    between_brokers.sprung.clear()
    between_brokers.skips_markers = True
    plant.fleet.send(20)
    assert worker.wait() == 9
    assert between_brokers.sprung.wait(120)  # by the broker, when the transaction times out
    between_brokers.skips_markers = False

    plant.start()
    plant.serve(20)

    assert plant.audit().faults == {}


def test_offsets_that_a_restarted_broker_has_not_loaded_yet_are_not_gone_on_from(behind_proxy, proxy):
    half_loaded = """
import time
from streamer.storage.offsets import Offsets, OffsetAndMetadata
ask, answered = Offsets._ask, []
async def loading(self, partitions):
    if found := await ask(self, partitions):
        answered.append(time.monotonic())
        if answered[-1] < answered[0] + 0.3:
            print("half loaded", flush=True)
            return dict.fromkeys(found, OffsetAndMetadata(-1, ""))
    return found
Offsets._ask = loading
"""
    plant = behind_proxy({"kafka.start": "earliest", "state.checkpoint_every": "1h"}, partitions=1)
    worker = plant.start()
    plant.serve(100)
    worker.kill()
    proxy.kafka.kill()
    successor = plant.start(after=half_loaded, wait=False)
    successor.wait_for_log("Waiting for Kafka")
    proxy.kafka.start()
    plant.serve(100)

    assert "half loaded" in successor.log
    assert plant.audit().faults == {}


def test_a_cluster_of_three_loses_a_leader(make_plant, private_kafka):
    cluster = private_kafka(3)
    plant = make_plant({"kafka.bootstrap_servers": cluster.address, "kafka.commit_timeout": "10s"}, partitions=3)
    plant.start()
    plant.serve(100)
    with plant.fleet.sending(300):
        plant.serve()
        # The one that coordinates the transactions, and leads a partition of input and of output too.
        leader = plant.topics.admin.list_topics(timeout=60).topics["__transaction_state"].partitions[0].leader
        next(broker for broker in cluster.brokers if broker.node_id == leader).kill()
    plant.serve(100)

    assert plant.audit().faults == {}


def test_a_broker_without_transactions_gets_an_error_that_names_the_setting(make_plant, private_kafka):
    broker = private_kafka(properties={"transaction.state.log.replication.factor": 3})
    plant = make_plant({"kafka.bootstrap_servers": broker.address, "kafka.commit_timeout": "3s"})

    worker = plant.start(wait=False)
    assert worker.wait() == 1
    assert "set kafka.delivery to at_least_once" in worker.log
    assert "transaction.state.log.replication.factor" in worker.log

    plant.start({"kafka.delivery": "at_least_once"})
    plant.serve(100)
    assert plant.audit().faults == {}


def test_so_does_a_broker_that_only_pretends_to_have_them(config, tmp_path):
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(config["kafka.input_topic"], 60).brokers.values()
    overrides = {"kafka.bootstrap_servers": f"{broker.host}:{broker.port}", "kafka.commit_timeout": "2s"}

    worker = ForkedDaemon(config | overrides, tmp_path / "worker.log").start(wait=False)

    assert worker.wait() == 1
    assert "set kafka.delivery to at_least_once" in worker.log
