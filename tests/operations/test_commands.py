"""`streamer status` and `streamer tail`."""

import base64
import json
import subprocess
import sys

from testbed.daemon import environment
from testbed.process import free_port


def lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_status_shows_the_fleet_and_a_streams_state(plant, run_streamer, config, topics):
    (status,) = lines(run_streamer("status", "--json"))
    (worker,) = status["workers"]
    partitions = status["partitions"]
    assert [(place["partition"], place["worker"], place["lag"]) for place in partitions] == [
        (0, worker["id"], 0),
        (1, worker["id"], 0),
    ]
    assert sum(place["committed"] for place in partitions) == 600
    assert sum(place["checkpoint"]["streams"] for place in partitions if place["checkpoint"]) == 3
    assert status["model"]["id"] == topics.consume_json(config["kafka.output_topic"])[0]["model"]

    (state,) = lines(run_streamer("status", "cycle", "--json"))
    flow = state["channels"]["flow"]
    assert (flow["readings"], flow["cadence"]) == (200, 1000)
    assert len(flow["hidden"]) == len(flow["cell"]) > 0
    assert any(flow["hidden"])

    shown = run_streamer("status", plant.hostile).stdout
    assert r"[bold]\x1b[2J" in shown
    assert "hidden: " in shown and "cell: " in shown

    plant.daemon.stop()
    topics.produce(config["kafka.input_topic"], [plant.reading("walk", 200 + step, level=0) for step in range(7)])
    crippled = run_streamer("status", overrides={"redis.url": f"redis://127.0.0.1:{free_port()}"})
    assert crippled.returncode == 1
    assert "No worker is running" in crippled.stderr and "Cannot use Redis" in crippled.stderr
    assert sorted(line.split()[3] for line in crippled.stdout.splitlines() if ".readings/" in line) == ["0", "7"]


def test_tail_follows_forecasts_and_explains_dead_letters(plant, run_streamer, start_daemon, config, topics):
    written = [message for message in topics.consume_json(config["kafka.output_topic"]) if message["stream"] == "walk"]
    assert lines(run_streamer("tail", "walk", "-n", 150, "--no-follow", "--json")) == written[-150:]

    tail = start_daemon({}, "tail", plant.hostile, "-n", 1, wait=False)
    tail.wait_for_log("ANOMALY")
    garbage = b"\xff\x1b[2J{"
    later = [plant.reading("walk", 200, level=0), plant.reading(plant.hostile, 200, fresh=1), garbage]
    topics.produce(config["kafka.input_topic"], later[:2])
    topics.produce(config["kafka.input_topic"], later[2:], key="walk")
    tail.wait_for_log("fresh")
    assert len(tail.log.splitlines()) == 2
    assert "\x1b" not in tail.log

    topics.consume(config["kafka.dead_letter_topic"], 1)
    (letter,) = lines(run_streamer("tail", "--dead", "--no-follow", "--json"))
    assert (letter["reason"], letter["key"]) == ("unreadable", "walk")
    assert base64.b64decode(letter["value_base64"]) == garbage
    shown = run_streamer("tail", "--dead", "--no-follow").stdout
    assert f"unreadable: {letter['detail']}" in shown
    assert "\x1b" not in shown


def test_tail_names_a_missing_topic(run_streamer, config):
    result = run_streamer("tail")
    assert result.returncode == 1
    assert f"{config['kafka.output_topic']} does not exist" in result.stderr


def imports_of(*arguments, settings=None):
    command = [sys.executable, "-X", "importtime", "-m", "streamer", *arguments]
    result = subprocess.run(command, env=environment(settings or {}), capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    return imported


def test_looking_at_a_group_imports_no_torch(plant, config):
    assert "torch" not in imports_of("status", settings=config) | imports_of("models", "list", settings=config)


def test_help_imports_nothing_slow():
    imported = imports_of("--help")
    assert not imported & {"numpy", "pydantic", "aiohttp", "aiokafka", "rich", "torch"}
