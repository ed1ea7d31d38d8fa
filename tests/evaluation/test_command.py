"""`streamer backtest`, on a file and on a topic, and its report in a browser."""

import json

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from streamer import StreamerError
from streamer.cli.commands.backtest import command
from streamer.settings.loading import build_settings
from testbed.daemon import run_command

SCRIPT = "<script>"
CHANNEL = '"><img src=x onerror=alert(1)>$\\frac$'


def invoke(*arguments, settings={}):  # noqa: B006
    assignments = [f"--set={key}={value}" for key, value in settings.items()]
    return CliRunner().invoke(command, [*map(str, arguments), *assignments], catch_exceptions=False)


@pytest.fixture
def file(hourly, cycles, tmp_path):
    hourly(["[red]a\x1b[2J", "b"], **{"[bold]flow\x1b[2J": cycles(200, 2), "heat": cycles(200, 2, seed=1)}).write_csv(
        tmp_path / "readings.csv"
    )
    return tmp_path / "readings.csv"


def test_the_terminal_ends_in_a_verdict_and_settings_that_load(file):
    text = invoke(file, "--horizon", 3, "--coverage", 0.8, "--timezone", "Asia/Tokyo", "--no-train").stdout
    assert "Predictability horizon: 3" in text
    assert "Verdict: Trust it up to 3 steps (3 hours) ahead" in text
    assert "[bold]flow\\x1b[2J" in text and "\x1b" not in text
    assert all(name in text for name in ("seasonal-naive", "ridge", "MASE", "Pinball"))
    settings = build_settings({}, yaml.safe_load(text.partition("Settings to deploy:")[2]))
    assert (settings.forecast.horizon, settings.forecast.coverage, settings.training.every) == (3, 0.8, None)
    assert settings.forecast.timezone.key == "Asia/Tokyo"


def test_json_is_one_object_and_follows_the_flags(file):
    flags = ("--folds", 2, "--window", "sliding", "--gap", 5, "--threshold", 0.99, "--compare", "ridge", "--no-train")
    found = json.loads(invoke(file, "--json", *flags, settings={"forecast.horizon": 2}).stdout)
    assert [entry["step"] for entry in found["horizons"]] == [1, 2]
    assert all(entry["skill"] > 0.5 and entry["p_value"] < 0.01 for entry in found["horizons"])
    assert (found["version"], found["predictability_horizon"], found["gap"], found["window"]) == (1, 0, 5, "sliding")
    assert (len(found["folds"]), [rival["name"] for rival in found["comparisons"]]) == (2, ["ridge"])


def test_a_report_that_cannot_be_written_is_refused_before_the_work(file, tmp_path):
    before = file.read_bytes()
    with pytest.raises(StreamerError, match="would overwrite"):
        invoke(file, "--report", file)
    with pytest.raises(StreamerError, match="does not exist"):
        invoke(file, "--report", tmp_path / "nowhere" / "report.html")
    assert file.read_bytes() == before


def test_a_topics_history_gives_the_result_of_the_same_file(hourly, cycles, config, topics, redis_client, tmp_path):
    frame, topic = hourly(flow=cycles(150, 3)), config["kafka.input_topic"]
    frame.write_csv(tmp_path / "readings.csv")
    with pytest.raises(StreamerError, match="does not exist"):
        invoke(settings=config)
    topics.create(topic, 3)
    with pytest.raises(StreamerError, match="holds no reading"):
        invoke(settings=config)

    topics.produce(topic, [b"not a reading", *frame.to_dicts()])
    from_topic, from_file = (
        json.loads(invoke(*source, "--json", "--horizon", 2, settings=config).stdout)
        for source in ([], [tmp_path / "readings.csv"])
    )
    assert from_topic["data"] == from_file["data"]
    for key in ("forecasts", "mae", "skill"):
        assert from_topic["overall"][key] == pytest.approx(from_file["overall"][key], rel=1e-3)
    assert [stream["name"] for stream in from_topic["streams"]] == [stream["name"] for stream in from_file["streams"]]
    assert [name for name in topics.partitions() if name.startswith(config["kafka.group"])] == [topic]
    assert not list(redis_client.scan_iter(f"{config['kafka.group']}*"))


def test_the_report_works_offline_and_keeps_names_as_text(hourly, cycles, browser, tmp_path):
    values = np.column_stack([cycles(300, 2), np.random.default_rng(0).normal(size=300).cumsum()])
    file, report = tmp_path / "<b>plant.csv", tmp_path / "report.html"
    hourly(["Süd 泵", "b", SCRIPT], **{CHANNEL: values, "heat": values[::-1]}).write_csv(file)
    finished = run_command("backtest", file, "--horizon", 4, "--report", report, settings={"training.steps": 16})
    assert finished.returncode == 0, finished.stderr
    assert "Warning" not in finished.stderr

    page, requests, trouble = browser.new_context(offline=True).new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happening: trouble.append(happening))
    page.goto(report.as_uri())

    assert page.locator("h1").inner_text() == "<b>plant.csv"
    assert page.locator("#verdict h2").inner_text() in finished.stdout
    assert page.locator("script, img, h1 b").count() == 0
    assert SCRIPT in page.locator("#streams td").all_inner_texts()
    assert CHANNEL in page.locator("#channels td").all_inner_texts()
    assert page.locator("#skill tbody tr").count() == 5
    charts = page.get_by_role("img").all()
    assert [chart.get_attribute("aria-label") for chart in charts] == [
        "History, validation, forecasts and band",
        "Skill by horizon",
        "Each contender's skill by horizon",
        "Training and validation loss",
        "Training and validation mae",
        "Primed against reset",
    ]
    assert all(chart.bounding_box()["height"] > 150 for chart in charts)

    page.get_by_text("Worst stream", exact=True).click()
    assert f"of {SCRIPT}, the worst" in page.locator("figcaption:visible").inner_text()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert not trouble
