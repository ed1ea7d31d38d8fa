"""What config/ and the reference pages say is what the code does."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from streamer.demo.show import demo_settings
from streamer.formats.decoder import Decoder
from streamer.monitoring.metrics import LABELS
from streamer.settings import Settings
from streamer.settings.loading import build_settings, load_settings, setting_fields
from testbed import reference

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config"
AVRO = CONFIG / "examples/confluent-avro.yaml"


def test_the_commented_file_holds_the_defaults():
    assert load_settings(CONFIG / "streamer.yaml").model_dump() == Settings().model_dump()


@pytest.mark.parametrize("example", sorted(set(CONFIG.glob("examples/*")) - {AVRO}), ids=lambda path: path.stem)
async def test_an_example_reads_its_message_as_it_says(example):
    message, expected = re.search(r"# Message: (.*)\n# Read as: (.*)", example.read_text()).groups()
    record = SimpleNamespace(key=b"key", value=message.encode(), headers=[], timestamp=1_800_000_000_000, offset=0)
    readings, refusals = await Decoder(load_settings(example), "topic").decode([record])
    channels = [readings.channels[code] for code in readings.channel[np.isfinite(readings.value)]]
    assert not refusals
    assert f"{readings.streams[readings.stream[0]]}: {', '.join(channels)}" == expected


def test_the_avro_example_takes_its_secrets_from_the_variables_that_it_names(monkeypatch):
    for variable in re.findall(r"STREAMER_\w+", AVRO.read_text()):
        monkeypatch.setenv(variable, "secret")
    settings = load_settings(AVRO)
    assert settings.kafka.sasl.read_password() == settings.input.schema_registry.password.get_secret_value() == "secret"


def test_the_demo_file_points_at_the_demo_whatever_topics_are_configured():
    real = build_settings({"kafka.input_pattern": "plant.*", "kafka.output_topic": "real"})
    assert load_settings(CONFIG / "demo.yaml").kafka.model_dump() == demo_settings(real).kafka.model_dump()


def test_compose_publishes_on_loopback_only_and_sets_real_settings(monkeypatch):
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    assert {port.rsplit(":", 2)[0] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }
    for variable, value in services["streamer"]["environment"].items():
        monkeypatch.setenv(variable, value)
    (broker,) = load_settings().kafka.bootstrap_servers
    assert f"://{broker}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_the_kubernetes_example_sets_real_settings():
    config_map, *_ = yaml.safe_load_all((CONFIG / "kubernetes/streamer.yaml").read_text())
    assert build_settings({}, yaml.safe_load(config_map["data"]["streamer.yaml"])).kafka.bootstrap_servers == (
        "kafka:9092",
    )


def test_the_tables_of_settings_and_metrics_are_current():
    stale = [page.name for page, content in reference.pages().items() if page.read_text() != content]
    assert not stale, "run: python -m testbed.reference"


@pytest.mark.parametrize("page", ["operations", "runbook", "deployment"])
def test_a_page_names_only_settings_and_metrics_that_exist(page):
    text = (ROOT / f"docs/{page}.md").read_text()
    named = re.findall(rf"`((?:{'|'.join(Settings.model_fields)})\.[a-z_.]+)", text)
    assert named
    assert set(named) <= {key for key, _ in setting_fields()}
    assert set(re.findall(r"`(streamer_\w+)", text)) <= set(LABELS)
