"""`streamer forecast` and `streamer replay`."""

import csv
import io
import json
import math
from operator import itemgetter

import pytest
from click.testing import CliRunner

from streamer import StreamerError
from streamer.cli.commands import forecast, replay

T = 1_700_000_000


def write(path, steps, streams=("a",)):
    with path.open("w", newline="") as file:
        rows = [(stream, T + 60 * step, round(math.sin(step / 4), 4)) for step in steps for stream in streams]
        csv.writer(file).writerows([("stream", "timestamp", "x"), *rows])
    return path


def run(command, *arguments):
    result = CliRunner().invoke(command.command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_forecast_writes_a_row_for_each_reading_channel_and_step(tmp_path):
    result = run(forecast, write(tmp_path / "live.csv", range(20)), "--horizon", 2)
    assert result.stdout.startswith("stream,timestamp,channel,step,target,forecast,lower,upper\n")
    rows = table(result.stdout)
    assert len(rows) == 40
    assert list(rows[-1].values())[:5] == ["a", "2023-11-14T22:32:20Z", "x", "2", "2023-11-14T22:34:20Z"]
    assert float(rows[-1]["lower"]) < float(rows[-1]["forecast"]) < float(rows[-1]["upper"])
    assert "20 readings. Stream: stream (1). Time: timestamp" in result.stderr


@pytest.mark.parametrize("history_end", [60, 80])
def test_history_primes_and_never_reaches_into_the_file(tmp_path, history_end):
    whole = table(run(forecast, write(tmp_path / "whole.csv", range(80))).stdout)
    live, history = write(tmp_path / "live.csv", range(60, 70)), write(tmp_path / "past.csv", range(history_end))
    run(forecast, live, "--history", history, "--no-train", "--output", tmp_path / "out.csv")
    primed = [float(row["forecast"]) for row in table((tmp_path / "out.csv").read_text())]
    assert primed == pytest.approx([float(row["forecast"]) for row in whole[60:70]], abs=1e-3)


def test_history_is_trained_on(tmp_path):
    result = run(forecast, write(tmp_path / "live.csv", [9]), "--history", write(tmp_path / "past.csv", range(5)))
    assert "Training: skipped." in result.stderr


def test_as_arrived_counts_what_the_daemon_would_refuse(tmp_path):
    path = write(tmp_path / "live.csv", [*range(1, 10), 9, 0, 10])
    result = run(forecast, path, "--as-arrived")
    assert len(table(result.stdout)) == 10
    assert "1 readings (late)" in result.stderr
    assert "1 readings that repeat" in result.stderr
    assert len(table(run(forecast, path).stdout)) == 11


def test_names_cannot_become_formulas(tmp_path):
    path = write(tmp_path / "live.csv", [0], ["=cmd|' /C calc'!A0", "+1", "-a", "@SUM(1)", 'a,"b'])
    path.write_text(path.read_text().replace(",x", ",=x"))
    rows = table(run(forecast, path).stdout)
    assert [row["stream"] for row in rows] == ["'=cmd|' /C calc'!A0", "'+1", "'-a", "'@SUM(1)", 'a,"b']
    assert rows[0]["channel"] == "'=x"


def test_the_output_never_replaces_an_input(tmp_path):
    path = write(tmp_path / "live.csv", range(3))
    with pytest.raises(StreamerError, match="would overwrite"):
        run(forecast, path, "--output", path)
    assert len(table(path.read_text())) == 3


@pytest.mark.parametrize("pace", [(), ("--speed", 100_000)])
def test_replay_sends_each_stream_in_order_to_one_partition(tmp_path, topics, name, pace):
    if not pace:
        topics.create(name, 3)
    path = write(tmp_path / "live.csv", range(50)[::-1], "abcd")
    run(replay, path, "--topic", name, "--set", f"kafka.bootstrap_servers={topics.address}", *pace)
    records = topics.consume(name, 200)
    for stream in "abcd":
        own = [record for record in records if record.key == stream.encode()]
        assert len({record.partition for record in own}) == 1
        assert [json.loads(record.value) for record in own] == [
            {"stream": stream, "timestamp": 1000 * (T + 60 * step), "x": round(math.sin(step / 4), 4)}
            for step in range(50)
        ]


def test_a_replayed_file_gets_the_forecasts_of_streamer_forecast(tmp_path, topics, config, start_daemon):
    path = write(tmp_path / "live.csv", range(100), "abc")
    topics.create(config["kafka.input_topic"], 2)
    run(replay, path, "--topic", config["kafka.input_topic"], "--set", f"kafka.bootstrap_servers={topics.address}")
    start_daemon({"kafka.start": "earliest"})
    served = sorted(topics.consume_json(config["kafka.output_topic"], 300), key=itemgetter("timestamp", "stream"))
    expected = [float(row["forecast"]) for row in table(run(forecast, path).stdout)]
    assert [message["channels"]["x"]["forecast"] for message in served] == pytest.approx(expected, abs=1e-3)
