"""What consumers read."""

import json
from pathlib import Path

import jsonschema
import msgspec
import numpy as np
import pytest

from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.formats.decoder import Decoder
from streamer.formats.encoder import encode_forecasts, encode_readings
from streamer.formats.messages import SCHEMAS, ForecastMessage, json_schema
from streamer.formats.refusals import engine_refusals
from streamer.settings.loading import build_settings
from testbed.payloads import as_rows, decode

T = 1_700_000_000_000
ODD = 'a",\\\n\1é\\'
MESSAGES = [
    {"stream": "a", "ts": T, "x": 1e9 + 0.125, "unit": "C"},
    {"stream": "a", "ts": T, "x": 1e9 + 0.125, "unit": "C"},
    [{"stream": ODD, "ts": T, ODD: 1e-30, "y": -2}, {"stream": "a", "ts": T + 1000, "x": 1e9 + 0.25}],
    {"stream": "a", "ts": T + 2000, "x": 1e9},
    {"stream": "a", "ts": T - 3_600_000, "x": 5},
    {"stream": "text", "ts": T, "x": "none"},
]


def published(name):
    return json.loads((Path(__file__).parents[2] / "docs" / "schemas" / f"{name}.json").read_text())


def forecasts(horizon):
    settings = build_settings({"forecast.horizon": horizon})
    return Engine(Model.starter(), settings.forecast).forecast(decode(MESSAGES, Decoder(settings, "plant"))[0])


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_published_schemas_are_current(name):
    assert published(name) == json_schema(SCHEMAS[name]), "run: python -m streamer.formats.messages docs/schemas"


@pytest.mark.parametrize(("horizon", "topic"), [(1, None), (3, "plant")])
def test_forecast_messages_hold_the_engines_answer_and_fit_their_schema(horizon, topic):
    made = forecasts(horizon)
    keys, values = encode_forecasts(made, np.arange(len(made.readings)), topic)
    messages = [msgspec.json.decode(value, type=ForecastMessage) for value in values]
    for value, message in zip(values, messages, strict=True):
        jsonschema.validate(json.loads(value), published("forecast"))
        assert json.loads(value) == msgspec.to_builtins(message), "every field is in the definition"

    assert keys == [b"a", ODD.encode(), b"a", b"a"]
    places = [(message.topic, message.partition, message.offset, message.index) for message in messages]
    assert places == [(topic, 0, 0, None), (topic, 2, 2, 0), (topic, 3, 2, 1), (topic, 4, 3, None)]
    assert [list(message.channels) for message in messages] == [["x"], [ODD, "y"], ["x"], ["x"]]
    assert messages[0].channels["x"].anomaly is None

    last, value = messages[-1], made.readings.starts[4]
    bands = [band[value].tolist() for band in (made.forecast, made.lower, made.upper)]
    *first_step, anomaly, path = msgspec.structs.astuple(last.channels["x"])
    assert (first_step, anomaly) == ([band[0] for band in bands], made.anomaly[value])
    assert (last.timestamp, last.target, last.model) == (T + 2000, T + 3000, made.model)
    if horizon > 1:
        assert (last.targets, [path.forecast, path.lower, path.upper]) == ([T + 3000, T + 4000, T + 5000], bands)


def test_the_engines_refusals_name_their_records():
    assert [refused[:3] for refused in engine_refusals(forecasts(1))] == [(4, -1, "late"), (5, -1, "empty")]


def test_a_batch_with_no_forecast():
    readings, _ = decode([b"junk"], Decoder(build_settings({}), "plant"))
    assert encode_forecasts(Engine(Model.starter()).forecast(readings), 0) == ([], [])


def test_encoded_readings_fit_their_schema_and_read_back():
    readings = forecasts(1).readings
    values = encode_readings(readings)[1]
    for value in values:
        jsonschema.validate(json.loads(value), published("reading"))
    assert as_rows(decode(values, Decoder(build_settings({}), "plant"))[0]) == as_rows(readings)
