"""`streamer train` and `streamer models`."""

import json

import polars as pl
import pytest
from click.testing import CliRunner

from streamer.cli.commands import models, train
from streamer.errors import StreamerError
from streamer.forecasting.model import Model
from testbed.daemon import environment
from testbed.process import free_port


@pytest.fixture
def invoke(config):
    def run(command, *arguments):
        env = environment(config | {"training.steps": 20}) | {"COLUMNS": "200"}
        result = CliRunner().invoke(command.command, map(str, arguments), env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def file(fleet, tmp_path):
    pl.DataFrame(fleet(0, 600)).write_csv(path := tmp_path / "history.csv")
    return path


def test_train_on_a_file_then_manage_the_model(invoke, file):
    starter = Model.starter().id
    assert "No round of training yet" in invoke(models, "list")
    record = json.loads(invoke(train, file, "--json"))
    trained, report = record["model"], record["report"]
    assert (record["verdict"], record["against"]) == ("promoted", starter)
    assert (report["first"], report["streams"], report["values"]) == (1_700_000_000_000, 4, 4800)
    assert report["curves"]
    assert report["scores"]
    assert json.loads(invoke(models, "list", "--json"))["rounds"] == [record]
    listing = invoke(models, "list")
    assert f"Serving {trained}." in listing
    assert "2023-11-14 22:13" in listing

    assert invoke(models, "rollback") == f"Serving {starter}, the starter.\n"
    assert "pinned" in invoke(models, "pin")
    assert invoke(train, file).startswith(f"Refused {trained}. It passed the gate, but {starter} is pinned")
    assert invoke(models, "pin", "--off") == f"Serving {starter}, the starter.\n"
    assert invoke(models, "promote", trained) == f"Serving {trained}.\n"
    assert "the starter. It is pinned" in invoke(models, "pin", "starter")
    with pytest.raises(StreamerError, match="0badf00d is not stored"):
        invoke(models, "promote", "0badf00d")


def test_topics_keep_their_streams_apart_and_keyless_ones_are_put_in_order(invoke, topics, config, fleet, name):
    config["kafka.input_pattern"] = rf"{name}\.site\..*"
    north, south = topics.create(f"{name}.site.north", 2), topics.create(f"{name}.site.south")
    assert invoke(train).startswith("Skipped. Too few")
    messages = fleet(0, 400)
    for partition in (0, 1):
        share = [message for number, message in enumerate(messages) if number // 4 % 2 == partition]
        topics.produce(north, share, key=None, partition=partition)
    topics.produce(south, [b"not a reading", *fleet(500, 600)])
    record = json.loads(invoke(train, "--json"))
    assert (record["report"]["streams"], record["report"]["values"]) == (8, 4000)
    assert record["report"]["leaders"] == {"echo": ["walk"]}


def test_shape_with_no_starter_is_trained_from_scratch(invoke, file, redis_client, name):
    record = json.loads(invoke(train, file, "--json", "--set", "network.cell=gru", "--set", "network.units=8"))
    candidate = Model.from_bytes(redis_client.hget(f"{name}:models", f"model:{record['model']}"))
    assert (candidate.shape.cell, candidate.shape.units, record["against"]) == ("gru", 8, Model.starter().id)


def test_train_waits_for_another_trainer(start_daemon, config, topics, redis_client, name):
    topics.create(config["kafka.input_topic"])
    redis_client.set(f"{name}:trainer", "another")
    trainer = start_daemon({}, "train", wait=False)
    trainer.wait_for_log("Waiting for another trainer")
    assert not redis_client.exists(f"{name}:models")
    redis_client.delete(f"{name}:trainer")
    assert trainer.wait() == 0
    assert "Skipped" in trainer.log


def test_faults_name_their_remedy(invoke, file, config):
    with pytest.raises(StreamerError, match=r"training\.device"):
        invoke(train, file, "--device", "abacus")
    with pytest.raises(StreamerError, match="readings does not exist"):
        invoke(train)
    config["redis.url"] = f"redis://127.0.0.1:{free_port()}"
    for command in ([train, file], [models, "list"]):
        with pytest.raises(StreamerError, match=r"redis\.url"):
            invoke(*command)
