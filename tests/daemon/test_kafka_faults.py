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

    with plant.fleet.sending(300):
        plant.serve(100)
        proxy.restart()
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
    worker.wait_until(lambda: worker.metric("streamer_readings_total") > 30_000, "slow progress")
    grown, lag, proxy.delay = memory().rss - before, worker.metric("streamer_lag_records"), 0

    # The backlog would take over 100 MB as records, and over 200 MB as forecasts.
    assert lag > 200_000
    assert grown < 80e6
    plant.serve()


def test_a_cluster_of_three_loses_a_leader(make_plant, private_kafka):
    cluster = private_kafka(3)
    plant = make_plant({"kafka.bootstrap_servers": cluster.address, "kafka.commit_timeout": "10s"}, partitions=3)
    plant.start()
    with plant.fleet.sending(300):
        plant.serve(100)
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
