"""`streamer check`, on set-ups that are sound and on ones that are not."""

import json
import logging

import pytest
from click.testing import CliRunner

from streamer.cli.commands.check import command
from streamer.errors import StreamerError
from streamer.storage import permissions
from testbed.daemon import environment
from testbed.process import free_port

START = 1_700_000_000_000


def readings(steps=20):
    return [
        {"stream": f"pump-{pump}", "timestamp": START + 30_000 * step, "flow": 10 * pump + step, "heat": 1.5}
        for step in range(steps)
        for pump in range(3)
    ]


@pytest.fixture
def check(config):
    def run(*arguments, overrides={}):  # noqa: B006
        result = CliRunner().invoke(command, arguments, env=environment(config | overrides))
        assert isinstance(result.exception, StreamerError | None), repr(result.exception)
        return result

    yield run
    logging.disable(logging.NOTSET)


def texts(result, level):
    return "\n".join(found["text"] for found in json.loads(result.stdout)["findings"] if found["level"] == level)


def test_shows_how_the_input_is_read_and_changes_nothing(check, topics, config, redis_client, name):
    topic = topics.create(config["kafka.input_topic"], 2)
    late = {"stream": "pump-0", "timestamp": START + 1, "flow": 0}
    hostile = {"stream": "\x1b[2J[bold]", "timestamp": START, "\x1b[31m[/x]": 1}
    topics.produce(topic, [b"{oops", *readings(), readings()[-1], late, hostile], partition=1)
    result = check("--json")
    sample = json.loads(result.stdout)["sample"]
    assert result.exit_code == 0
    assert [sample[key] for key in ("messages", "forecasts", "duplicates", "streams")] == [64, 61, 1, 4]
    assert sample["channels"][0] == {"name": "flow", "streams": 3, "values": 60, "cadence": 30, "least": 0, "most": 39}
    assert [(found["reason"], found["offset"]) for found in sample["refusals"]] == [("unreadable", 0), ("late", 62)]
    shown = check().stdout
    assert all(part in shown for part in ("30 s", "pump-2", "will be created", "[/x]"))
    assert "\x1b" not in shown
    assert [found for found in topics.partitions() if name in found] == [topic]
    assert name not in {group.group_id for group in topics.admin.list_consumer_groups().result().valid}
    assert not redis_client.keys(f"{name}*")


def test_empty_scattered_and_unreadable_inputs(check, topics, config):
    topic = topics.create(config["kafka.input_topic"], 2)
    assert "no message yet" in texts(check("--json"), "warning")
    topics.produce(topic, [{"flow": 1}], partition=0)
    result = check("--json")
    assert "0 forecasts" in texts(result, "failed")
    assert "input.stream" in texts(result, "warning")
    for partition in (0, 1):
        topics.produce(topic, readings(2)[3 * partition :][:3], partition=partition, key=None)
    assert "3 streams came on several partitions" in texts(check("--json"), "warning")


def test_all_faults_are_told_at_once(check, topics, name, private_redis):
    topics.create(f"{name}.reading")
    replica = private_redis([f"replicaof 127.0.0.1 {free_port()}"])
    result = check("--json", overrides={"redis.url": replica.url, "state.history_files": "absent.csv"})
    assert str(result.exception) == "3 of the checks failed."
    assert all(part in texts(result, "failed") for part in ("absent.csv", f"exist: {name}.reading", "read only"))


def test_broker_that_advertises_the_wrong_address_or_has_no_transactions(check, private_kafka, monkeypatch):
    monkeypatch.setattr(permissions, "_COORDINATOR_TIMEOUT", 3)
    wrong = f"127.0.0.1:{free_port()}"
    port = free_port()
    properties = {
        "transaction.state.log.replication.factor": 3,
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port},OUTSIDE://{wrong}",
    }
    kafka = private_kafka(1, properties, port=port, listeners={"OUTSIDE": "PLAINTEXT"})
    outside = {"kafka.bootstrap_servers": f"127.0.0.1:{kafka.ports['OUTSIDE']}"}
    assert f"{wrong}. Mend their advertised.listeners" in texts(check("--json", overrides=outside), "failed")
    assert "at_least_once" in texts(check("--json", overrides={"kafka.bootstrap_servers": kafka.address}), "failed")


def test_names_each_missing_right(check, secure_kafka, login, grant, config, private_redis, redis_rights, name):
    source, output = (secure_kafka.topics.create(config[f"kafka.{role}_topic"]) for role in ("input", "output"))
    secure_kafka.topics.produce(source, readings())
    grant(("TOPIC", name, "DESCRIBE"), ("GROUP", name, "DESCRIBE"))
    redis = private_redis([f"user default on nopass ~{name}:* {redis_rights} -hset"])
    failures = texts(check("--json", overrides=login("PLAIN", "bob") | {"redis.url": redis.url}), "failed")
    rights = [
        f"Read on topic {source}",
        f"Write on topic {output}",
        f"Read on group {name}",
        "transactional ids",
        "HSET",
    ]
    assert [right for right in [*rights, f"yourself: {name}.dead"] if right not in failures] == []
