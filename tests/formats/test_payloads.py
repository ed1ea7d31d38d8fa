"""Messages as real senders write them."""

import json

import numpy as np
import pytest

from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.formats.decoder import Decoder
from streamer.formats.refusals import Refusal, write_letters
from streamer.settings.loading import build_settings
from testbed.payloads import FORMATS, ONE_CHANNEL, Record, as_rows, decode, render, schema_registry, schemas_for

T = 1_700_000_000_000
ISO = "2023-11-14T22:13:20Z"
STARTER = Model.starter()
NOW = Record(None).timestamp


def read(message, **settings):
    values = {key.replace("__", ".") if "__" in key else f"input.{key}": value for key, value in settings.items()}
    readings, refusals = decode([message], Decoder(build_settings(values), "plant"))
    return as_rows(readings), refusals


def rows(message, **settings):
    readings, refusals = read(message, **settings)
    assert refusals == []
    return readings


def refusal(message, **settings):
    readings, (refused,) = read(message, **settings)
    assert readings == []
    return refused


@pytest.mark.parametrize(
    "field", ["stream", "device_id", "deviceId", "DEVICE-ID", "sensor_id", "devEUI", "id", "pump_id"]
)
def test_usual_ids(field):
    assert rows({field: "a", "ts": T, "x": 1}) == [("a", T, {"x": 1})]
    assert rows({field: 7, "ts": T, "x": 1}) == [("7", T, {"x": 1})]


@pytest.mark.parametrize("field", ["timestamp", "Time", "TS", "@timestamp", "dateTime", "measured_at"])
@pytest.mark.parametrize(
    "stamp",
    [T // 1000, T / 1000, T, T * 10**3, T * 10**6, str(T), ISO, "2023-11-14 23:13:20.000000123+01:00", ISO[:-1]],
)
def test_usual_times(field, stamp):
    assert rows({"stream": "a", field: stamp, "x": 1}) == [("a", T, {"x": 1})]


def test_time_settings():
    def time(stamp, **settings):
        return rows({"stream": "a", "when": stamp, "x": 1}, time="when", **settings)[0][1]

    assert time("2023-11-14T23:13:20", forecast__timezone="Europe/Berlin") == T
    assert time("14.11.2023 22:13:20", time_format="%d.%m.%Y %H:%M:%S") == T
    assert time(1500, time_unit="ms") == 1500
    assert rows({"stream": "a", "ts": 5, "x": 1}, time="record.time") == [("a", NOW, {"x": 1})]
    assert rows({"stream": "a", "date": "2023-11-14", "time": "22:13:20", "x": 1})[0][1] == T


def test_values():
    body = (
        b'{"stream":"NaN","a":"21.5","b":"unavailable","c":null,"d":NaN,"e":true,"f":-Infinity,"g":"1e999","h":-9999}'
    )
    expected = dict.fromkeys("abcdefgh") | {"a": 21.5, "e": 1}
    assert rows(body, missing=-9999) == [("NaN", NOW, expected)]


def test_ids_and_times_are_never_channels():
    message = {
        "device_id": 1,
        "plant_id": 2,
        "msgId": 3,
        "ts": T,
        "created_at": T,
        "humid": 4,
        "cycle_time": 5,
        "AT": 6,
    }
    assert rows(message) == [("1", T, {"humid": 4, "cycle_time": 5, "AT": 6})]


def test_choosing_channels():
    message = {"stream": "a", "env": {"t": 1, "rh": 2}, "rssi": 3, "wave": list(range(5000))}
    assert rows(message, exclude="wave,rssi")[0][2] == {"env.t": 1, "env.rh": 2}
    assert rows(message, channels="*.t,rssi", exclude="wave")[0][2] == {"env.t": 1, "rssi": 3}
    assert "input.exclude" in refusal(message).detail


@pytest.mark.parametrize(
    ("record", "stream"),
    [
        (Record({"x": 1}, key=b"k"), "k"),
        (Record({"x": 1, "device": "d"}, key=b"k"), "d"),
        (Record({"x": 1}, key=b"k", headers=(("trace_id", b"t"), ("deviceId", b"h"))), "h"),
        (Record({"x": 1, "id": 1041}, key=b"k"), "k"),
        (Record({"x": 1, "id": "123e4567-e89b-12d3-a456-426614174000"}, key=b"k"), "k"),
        (Record({"x": 1, "plant_id": 4}, key=b"k"), "k"),
        (Record({"x": 1, "device_id": "d", "sensor_id": "s"}), "d/s"),
        (Record({"x": 1}, key=b'{"schema":{"type":"string"},"payload":"k"}'), "k"),
        (Record({"x": 1}, key=(258).to_bytes(8)), "0000000000000102"),
        (Record({"x": 1}, key="Küche".encode()), "Küche"),
    ],
)
def test_what_names_the_stream(record, stream):
    assert rows(record) == [(stream, NOW, {"x": 1})]


def test_stream_from_settings():
    record = Record({"site": 3, "at": {"bay": "a/b"}, "x": 1}, key=b"k", headers=(("line", b"h"),))
    sources = "site,at.bay,record.key,record.header.line,record.topic"
    assert rows(record, stream=sources, exclude="at") == [("3/a%2Fb/k/h/plant", NOW, {"x": 1})]
    assert "'room'" in refusal(record, stream="site,room").detail


@pytest.mark.parametrize(
    "message",
    [
        {"x": 1},
        {"stream": "", "x": 1},
        {"stream": None, "x": 1},
        {"message_id": 4, "x": 1},
        {"site_id": 4, "x": 1},
        b"1",
    ],
)
def test_a_stream_that_cannot_be_told(message):
    refused = refusal(message)
    assert refused.reason == "stream"
    assert "input.stream" in refused.detail


def test_name_and_value():
    assert rows({"device": "d", "metric": "t", "value": "2", "unit": "C"}) == [("d", NOW, {"t": 2})]
    assert rows({"device": "d", "sensor": "t", "value": 2, "quality": 9}) == [("d", NOW, {"t": 2, "t.quality": 9})]
    assert rows({"device": "d", "k": "t", "v": 2}, name="k", value="v") == [("d", NOW, {"t": 2})]
    assert rows({"device": "d", "type": 1.5, "value": 2}) == [("d", NOW, {"type": 1.5, "value": 2})]


def test_lists_inherit_from_what_holds_them():
    series = {"device": "d", "ts": T, "battery": 3, "data": [{"x": 1}, {"ts": T + 1, "x": 2}]}
    assert rows(series) == [("d", T, {"battery": 3, "x": 1}), ("d", T + 1, {"x": 2})]
    sensors = Record({"sensors": [{"id": 1, "value": 1}, {"id": 2, "value": 2}], "device": "d"}, key=b"k")
    assert rows(sensors) == [("d/1", NOW, {"value": 1}), ("d/2", NOW, {"value": 2})]
    labelled = {"device": "d", "x": 1, "labels": [{"text": "a"}, {"text": "b"}, {"id": 3}]}
    assert rows(labelled) == [("d", NOW, {"x": 1})]
    by_channel = {"device": "d", "t": [{"ts": T, "value": 1}], "rh": [{"ts": T, "value": 2}]}
    assert rows(by_channel) == [("d", T, {"t.value": 1, "rh.value": 2})]


def test_readings_of_one_second_stay_apart():
    assert [row[2]["x"] for row in rows([{"stream": "a", "ts": T, "x": x} for x in range(10)])] == list(range(10))


def test_a_bad_reading_spares_the_rest_of_its_message():
    message = [{"stream": "a", "x": 1}, {"stream": "b", "ts": "noon", "x": 2}, {"stream": "c", "x": 3}]
    readings, refusals = decode([{"stream": "z", "x": 0}, message], Decoder(build_settings({}), "plant"))
    assert (readings.offset.tolist(), readings.index.tolist()) == ([0, 1, 1], [-1, 0, 2])
    assert [refused[:3] for refused in refusals] == [(1, 1, "time")]


def test_bare_values():
    assert rows(Record(b" -2.5e1\n", key=b"k")) == [("k", NOW, {"value": -25})]
    assert rows(Record(b"ON", headers=(("mqtt.topic", b"a/b"),)), format="number") == [("a/b", NOW, {"value": 1})]


def test_influx():
    lines = (
        b"# a comment\n"
        b"cpu,zone=b,host=a user=1.5,jobs=3i,free=4u,up=t 1700000000000000000\r\n"
        rb'my\ room,wall=n\,e t\=1=2,note="a \"b\", c=4' + b'\n d",text="7" 1700000000001000000\n'
        b"door open=F\n"
    )
    assert rows(lines) == [
        ("cpu,host=a,zone=b", T, {"user": 1.5, "jobs": 3, "free": 4, "up": 1}),
        (r"my room,wall=n\,e", T + 1, {"t=1": 2, "note": None, "text": 7}),
        ("door", NOW, {"open": 0}),
    ]
    line = b"cpu,host=a,zone=b user=1,jobs=3i 1700000000000000000"
    assert rows(line, stream="tags.host", format="influx") == [("a", T, {"user": 1, "jobs": 3})]


METRIC = {"fields": {"x": 1}, "name": "cpu", "tags": {"host": "a"}, "timestamp": T // 1000}
UPLINK = {"end_device_ids": {"device_id": "d"}, "received_at": "2023-11-14T22:13:20.000123456Z"}
X = {"x": 1}
ENVELOPES = [
    ("telegraf", METRIC, [("cpu,host=a", T, X)]),
    ("telegraf", {"metrics": [METRIC, METRIC | {"tags": {}}]}, [("cpu,host=a", T, X), ("cpu", T, X)]),
    ("connect", {"schema": {"optional": False}, "payload": {"sensor_id": "d", "ts": T, "x": 1}}, [("d", T, X)]),
    ("emqx", {"clientid": "d", "qos": 1, "timestamp": T, "payload": '{"x": 1}'}, [("d", T, X)]),
    ("emqx", {"clientid": "d", "topic": "a/t", "timestamp": T, "payload": "1"}, [("d", T, {"a/t": 1})]),
    (
        "emqx",
        {"clientid": "gw", "timestamp": 5, "payload": json.dumps({"device": "d", "ts": T, "x": 1})},
        [("gw/d", T, X)],
    ),
    ("azure", {"deviceId": "d", "offset": "12", "enqueuedTime": ISO, "content": '{"x": 1}'}, [("d", T, X)]),
    ("thingsboard", [{"ts": T, "values": X}, {"ts": T + 1, "values": X}], [("k", T, X), ("k", T + 1, X)]),
    ("things_stack", UPLINK | {"uplink_message": {"f_cnt": 4, "decoded_payload": X}}, [("d", T, X)]),
    ("chirpstack", {"time": ISO, "deviceInfo": {"devEui": "01"}, "fCnt": 4, "object": X}, [("01", T, X)]),
    (
        "home_assistant",
        {"entity_id": "d", "state": "2", "attributes": X, "last_updated": ISO},
        [("d", T, {"state": 2})],
    ),
    (
        "senml",
        [
            {"bn": "a", "bt": T / 1000, "bv": 10, "n": "x", "v": 1},
            {"n": "on", "vb": True},
            {"n": "x", "t": -1.5, "v": 2},
            {"bn": "b", "bt": 0, "n": "x", "t": -5, "v": 3},
        ],
        [("a", T - 1500, {"x": 12}), ("a", T, {"x": 11, "on": 1}), ("b", NOW - 5000, {"x": 13})],
    ),
]


@pytest.mark.parametrize(("name", "message", "expected"), ENVELOPES)
def test_envelopes_by_name_and_by_sight(name, message, expected):
    record = Record(message, key=b"k")
    assert rows(record, format=name) == rows(record) == expected


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (None, "empty"),
        (b"[]", "empty"),
        (b'{"stream": "a"}', "empty"),
        (json.dumps(UPLINK | {"join_accept": {"port": 1}}).encode(), "empty"),
        (b'{"stream": "a", "x": 1', "unreadable"),
        (b"hello", "unreadable"),
        (b"\xff\xfe=", "unreadable"),
        (b"[1, 2, 3]", "unreadable"),
        (b'{"x": 1, "ts": 1e30}', "time"),
        (b'{"a":' * 20 + b"1" + b"}" * 20, "too_deep"),
        (b"[" * 100_000, "too_deep"),
        (b" " * 2**20 + b"1", "too_large"),
        (b'{"' + b"x" * 300 + b'": 1}', "too_large"),
        (b"\0\0\0\0\1\2a", "schema"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals(body, reason):
    assert refusal(Record(body, key=b"k"))[:3] == (0, -1, reason)


def test_dead_letters_keep_the_bytes_or_say_that_they_are_cut():
    record, refused = Record(b"x" * 5000, key=b"k"), Refusal(7, -1, "unreadable", "Mend it.")
    headers = {"reason": b"unreadable", "detail": b"Mend it.", "topic": b"plant", "partition": b"2", "offset": b"7"}
    assert [*write_letters([(record, refused, 2)], "plant", 10_000)] == [(b"k", record.value, list(headers.items()))]
    [(key, value, marked)] = write_letters([(record, refused._replace(index=3), 2)], "plant", 1000)
    assert (key, dict(marked)) == (b"k", headers | {"index": b"3", "cut": b"5001"})
    assert 500 < len(value) < 750


@pytest.mark.parametrize("kind", FORMATS)
def test_the_same_readings_give_the_same_forecasts_in_every_format(kind):
    channels = ["a"] if kind in ONE_CHANNEL else ["a", "b", "c"]
    walks = np.random.default_rng(1).normal(size=(60, len(channels))).cumsum(0).round(3).tolist()
    readings = [(f"s{i % 2}", T + 1250 * i, dict(zip(channels, row, strict=True))) for i, row in enumerate(walks)]

    def forecasts(kind, url):
        records = [Record(render(kind, *reading), reading[0].encode(), reading[1]) for reading in readings]
        decoded, refusals = decode(records, Decoder(build_settings({"input.schema_registry.url": url}), "plant"))
        assert (len(decoded), refusals) == (60, [])
        made = Engine(STARTER).forecast(decoded)
        return np.hstack([made.targets, made.forecast, made.lower, made.upper])

    with schema_registry(schemas_for(channels)) as url:
        assert np.array_equal(forecasts(kind, url), forecasts("flat", url))
