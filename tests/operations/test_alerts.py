import re
import subprocess
from pathlib import Path

import pytest
import yaml

from streamer.monitoring.metrics import LABELS

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "config/prometheus/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
WORKER = {"job": "streamer", "instance": "a"}
FLEET = {"job": "streamer"}
FORECASTS = 'streamer_readings_total{outcome="forecast"}'
DEAD = 'streamer_readings_total{outcome="dead_letter"}'
FAILED = 'streamer_retrains_total{verdict="failed"}'
REFUSED = 'streamer_retrains_total{verdict="refused"}'
LAG = 'streamer_lag_records{partition="0"}'
STOPS = "0+6000x30 180000x30"

# The labels of the alert, the hour that fires it, and hours that come close but must not. One value a minute.
CASES = {
    "StreamerDown": (WORKER, {"up": "1x50 0x10"}, [{"up": "1x58 0x1"}]),
    "StreamerNotReady": (WORKER, {"streamer_ready": "0x60"}, [{"streamer_ready": "1x55 0x5"}]),
    "StreamerStalled": (
        WORKER,
        {LAG: "500x60", FORECASTS: STOPS},
        [{LAG: "0x60", FORECASTS: STOPS}, {LAG: "500x60", FORECASTS: "0+60x60"}],
    ),
    "StreamerInputStopped": (
        FLEET,
        {LAG: "0x60", FORECASTS: STOPS},
        [{LAG: "500x60", FORECASTS: STOPS}, {LAG: "0x60", FORECASTS: "0x20 24x40"}],
    ),
    "StreamerLagging": (
        WORKER,
        {LAG: "9000x60", FORECASTS: "0+6000x60"},
        [{LAG: "3000x60", FORECASTS: "0+6000x60"}, {LAG: "9000x60", FORECASTS: "0x60"}],
    ),
    "StreamerDeadLetters": (
        FLEET,
        {FORECASTS: "0+1000x60", DEAD: "0+20x60"},
        [{FORECASTS: "0+1000x60", DEAD: "0+5x60"}, {FORECASTS: "0x60", DEAD: "0x60"}],
    ),
    "StreamerReadingsAgedOut": (
        WORKER,
        {"streamer_records_aged_out_total": "_x30 500x30"},
        [{"streamer_records_aged_out_total": "500x60"}, {"streamer_records_aged_out_total": "_x30 0x30"}],
    ),
    "StreamerRedisDown": (WORKER, {"streamer_redis_up": "1x50 0x10"}, [{"streamer_redis_up": "1x58 0x1"}]),
    "StreamerCheckpointStale": (
        WORKER,
        {"streamer_checkpoint_age_seconds": "0+60x60"},
        [{"streamer_checkpoint_age_seconds": "300x60"}],
    ),
    "StreamerNearSeriesLimit": (
        WORKER,
        {"streamer_series_limit_used_ratio": "0.95x60"},
        [{"streamer_series_limit_used_ratio": "0.85x60"}],
    ),
    "StreamerWorseThanLastValue": (
        WORKER,
        {"streamer_skill_ratio": "-0.2x60"},
        [{"streamer_skill_ratio": "-0.01x60"}, {"streamer_skill_ratio": "NaN " * 61}],
    ),
    "StreamerCoverageOff": (
        WORKER,
        {"streamer_coverage_ratio": "0.7x60", "streamer_coverage_target_ratio": "0.9x60"},
        [{"streamer_coverage_ratio": "0.78x60", "streamer_coverage_target_ratio": "0.8x60"}],
    ),
    "StreamerRetrainingFailing": (
        FLEET,
        {FAILED: "0x10 1x15 2x35", REFUSED: "3x60"},
        [{FAILED: "0x10 1x50", REFUSED: "3x25 4x35"}, {FAILED: "0x60", REFUSED: "0x60"}],
    ),
}


def scenario(alert, hour, labels):
    def series(name):
        metric, _, own = name.removesuffix("}").partition("{")
        return f'{metric}{{job="streamer",instance="a",{own}}}'

    rule = RULES[alert]
    firing = labels and [{"exp_labels": labels | rule["labels"], "exp_annotations": rule["annotations"]}]
    return {
        "interval": "1m",
        "input_series": [{"series": series(name), "values": values.strip()} for name, values in hour.items()],
        "alert_rule_test": [{"eval_time": "60m", "alertname": alert, "exp_alerts": firing or []}],
    }


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_is_quiet_until_it_should_fire(alert, find_program, tmp_path):
    labels, firing, quiet = CASES[alert]
    tests = [scenario(alert, firing, labels), *(scenario(alert, hour, None) for hour in quiet)]
    file = tmp_path / "cases.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    result = subprocess.run([find_program("promtool"), "test", "rules", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_accepts_the_scrape_settings_and_rules(find_program):
    command = [find_program("promtool"), "check", "config", "--lint-fatal", ROOT / "config/prometheus/prometheus.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{len(RULES)} rules found" in result.stdout


def test_alerts_use_only_metrics_that_exist():
    assert set(re.findall(r"streamer_\w+", ALERTS.read_text())) <= set(LABELS)


def test_every_alert_links_to_its_own_runbook_entry():
    entries = re.findall(r"^### (Streamer\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted(RULES)
    for name, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
