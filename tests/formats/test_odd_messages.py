"""Messages whose times or channels are easy to mistake."""

import pytest

from streamer.formats.decoder import Decoder
from streamer.settings.loading import build_settings
from testbed.payloads import Record, as_rows, decode

T = 1_710_115_200_000
NOW = Record(None).timestamp


def read(*messages, settings=None):
    decoder = Decoder(build_settings(settings or {}), "in")
    readings, refusals = decode([{"device": "a", **message} for message in messages], decoder)
    assert not refusals
    return [(time, {k: v for k, v in values.items() if v is not None}) for _, time, values in as_rows(readings)]


@pytest.mark.parametrize(
    "time",
    [
        {"timestamp": 202403110000},
        {"date": 20240311},
        {"date": "2024-03-10", "t": T},
        {"date": "20240311"},
        {"date": 20240311, "time": "00:00"},
        {"timestamp": "20240311000000"},
        {"timestamp": {"seconds": T // 1000, "nanos": 0}},
        {"time": "2024-03-11 01:00:00 +0100 CET"},
        {"time": "2024-03-11 00:00:00 +0000 UTC"},
        {"time": "2024-03-11T01:00:00+01:00[Europe/Paris]"},
        {"time": "2024-03-11t00:00:00z"},
        {"reported_at": "2024-03-11T00:00:00Z"},
        {"ts": T, "server_time": T + 5},
        {"created_at": "2020-01-01", "updated_at": "2024-03-11"},
    ],
    ids=str,
)
def test_a_time_is_read_and_is_no_channel(time):
    assert read({**time, "x": 1}) == [(T, {"x": 1})]


def test_compact_and_epoch_times_in_one_batch():
    for compact in (202403110000, 20240311000000):
        assert read({"ts": compact, "x": 1}, {"ts": T, "x": 2}) == [(T, {"x": 1}), (T, {"x": 2})]


def test_objects_that_each_hold_a_value_are_no_pair():
    message = {"ts": T, "type": "Room", "t": {"type": "Number", "value": 21}, "rh": {"type": "Number", "value": 40}}
    assert read(message) == [(T, {"rh.value": 40, "t.value": 21})]


@pytest.mark.parametrize("field", ["t", "dt", "time_s"])
def test_a_short_name_is_a_time_only_where_it_holds_one(field):
    stamps = [T // 1000, T, T / 1000, str(T), "2024-03-11T00:00:00Z"]
    messages = [{field: stamp, "x": 1} for stamp in stamps]
    assert read(*messages, {field: 21.4}) == [(T, {"x": 1})] * 5 + [(NOW, {field: 21.4})]
    assert read({"ts": T, field: T + 5, "x": 1}) == [(T, {"x": 1})]


@pytest.mark.parametrize("field", ["timestamp_utc", "utcTime"])
def test_a_zone_in_the_name_outranks_the_setting(field):
    messages = [{name: "2024-03-11T00:00:00", "x": 1} for name in (field, "timestamp")]
    assert [time for time, _ in read(*messages, settings={"forecast.timezone": "Europe/Berlin"})] == [T, T - 3_600_000]


def test_the_time_of_another_event_is_not_the_readings():
    assert read({"last_calibration": {"date": "2020-01-01"}, "x": 1}) == [(NOW, {"x": 1})]
    assert read({"last_reading": {"date": "2024-03-11"}, "x": 1}) == [(T, {"x": 1})]


def test_every_label_of_a_value_names_its_channel():
    messages = [{"name": "Kitchen", "type": kind, "value": 1} for kind in ("temp", "rh")]
    assert read(*messages) == [(NOW, {"Kitchen.temp": 1}), (NOW, {"Kitchen.rh": 1})]
    assert read(messages[0], settings={"input.name": "type"}) == [(NOW, {"temp": 1})]
    assert read({"metric": "rh", "points": [{"ts": T, "value": 1}]}) == [(T, {"rh": 1})]


def test_parts_of_a_reading_stay_apart():
    assert read({"hz": 50, "phases": [{"v": 1}, {"v": 2}]}) == [(NOW, {"hz": 50, "phases.0.v": 1, "phases.1.v": 2})]
    rooms = {"sensors": [{"name": "hall", "x": 1}, {"name": "loft", "x": 2}]}
    assert read(rooms) == [(NOW, {"sensors.hall.x": 1, "sensors.loft.x": 2})]


def test_parallel_arrays():
    expected = [(T, {"x": 1}), (T + 1, {"x": 2})]
    for time in ("ts", "t", "timestamps"):
        assert read({time: [T, T + 1], "x": [1, 2]}) == expected
    assert read({"metric": "x", "times": [T, T + 1], "values": [1, 2]}) == expected
    assert read({"when": [T, T + 1], "x": [1, 2]}, settings={"input.time": "when"}) == expected
    assert read({"t": [20], "x": [1]}) == [(NOW, {"t.0": 20, "x.0": 1})]


def test_rows_of_a_time_and_its_values():
    expected = [(T, {"x": 1}), (T + 1000, {"x": 2})]
    for rows in ([[T, 1], [T + 1000, 2]], [[1, T // 1000], [2, T // 1000 + 1]], [["2024-03-11", "1"], [T + 1000, 2]]):
        assert read({"metric": "x", "points": rows}) == expected
    assert read({"metric": "x", "when": T + 5, "points": [[T, 1], [T + 1000, 2]]}, settings={"input.time": "when"}) == (
        expected
    )
    assert read({"x": [[T, 1]], "y": [[T, 2]]}) == [(T, {"x.value": 1, "y.value": 2})]
    assert read({"values": [[T, 1, 2]]}, {"grid": [[1, 2]]}) == [
        (T, {"value.0": 1, "value.1": 2}),
        (NOW, {"grid.0.0": 1, "grid.0.1": 2}),
    ]


def test_rows_whose_values_look_like_times_now_and_then():
    assert read({"points": [[2**31, T], [5, T + 1]]}) == [(T, {"value": 2**31}), (T + 1, {"value": 5})]
    assert read({"ts": T, "net": [[2**31, 3], [2, 1]]}) == [
        (T, {"net.0.0": 2**31, "net.0.1": 3, "net.1.0": 2, "net.1.1": 1})
    ]


def test_rows_with_named_columns():
    assert read({"columns": ["used", "time"], "values": [[2**31, T]]}) == [(T, {"used": 2**31})]
    labelled = {"columns": ["time", "metric", "value"], "data": [[T, "temp", 21], [T, "rh", 60]]}
    assert read(labelled) == [(T, {"rh": 60, "temp": 21})]


def test_rows_with_times_in_other_spellings():
    assert read({"values": [[202403110000, 1]]}) == [(T, {"value": 1})]
    settings = {"input.time_format": "%d/%m/%Y %H:%M"}
    assert read({"values": [["11/03/2024 00:00", 1]]}, settings=settings) == [(T, {"value": 1})]


def test_a_message_that_runs_newest_first_is_taken_oldest_first():
    times = [T + 2, T + 1, T]
    for message in (
        {"metric": "x", "points": [[time, time - T] for time in times]},
        {"readings": [{"ts": time, "x": time - T} for time in times]},
        {"ts": times, "x": [2, 1, 0]},
    ):
        assert read({"ts": T + 9, "x": 9}, message)[1:] == [(T + step, {"x": step}) for step in range(3)]
    one_late = [T + 1, T + 2, T, T + 3]
    assert [time for time, _ in read({"ts": one_late, "x": [1] * 4})] == one_late


@pytest.mark.parametrize("bad", [None, 7, [], [T], ["soon", 1], [[T, 1]]], ids=str)
def test_a_bad_row_spares_the_others(bad):
    messages = [{"device": "a", "values": rows} for rows in ([bad, [T, 1]], [[T, 1], bad])]
    readings, refusals = decode(messages, Decoder(build_settings({}), "in"))
    assert as_rows(readings) == [("a", T, {"value": 1})] * 2
    assert [(refusal.offset, refusal.index) for refusal in refusals] == [(0, 0), (1, 1)]


def test_a_compact_day_or_a_count_of_seconds_is_read_as_told():
    message = {"ts": 20240311, "x": 1}
    assert read(message, settings={"input.time_format": "%Y%m%d"}) == [(T, {"x": 1})]
    assert read(message, settings={"input.time_unit": "s"}) == [(20_240_311_000, {"x": 1})]
    assert read({"ts": 20240332, "x": 1}) == [(20_240_332_000, {"x": 1})]


def numbered(*items, name="readings"):
    return {name: [{"id": number, "ts": time, "x": 1} for number, time in items]}


def test_numeric_ids_in_a_list():
    def streams(message, settings=None):
        readings, _ = decode([{"device": "a", **message}], Decoder(build_settings(settings or {}), "in"))
        return [row[0] for row in as_rows(readings)]

    assert streams(numbered((1, T), (2, T))) == ["a/1", "a/2"]
    assert streams(numbered((1, T), (1, T + 1))) == ["a/1", "a/1"]
    assert streams(numbered((1, T), (2, T + 1), name="sensors")) == ["a/1", "a/2"]
    assert streams(numbered((1, T), (2, T + 1)), {"input.stream": "device"}) == ["a", "a"]


@pytest.mark.parametrize(
    ("message", "setting"),
    [
        (numbered((1041, T), (1042, T + 1)), "input.stream"),
        ({"ts": 20240311, "x": 1}, "input.time_format"),
        ({"timestamp": "20240311", "x": 1}, "input.time_unit"),
        ({"datapoints": [[2**31, T // 1000]]}, '"columns"'),
        ({"data": [[T, "temp", 21], [T, "rh", 60]]}, '"columns"'),
        ({"temp": [["11/03/2024 00:00", 21]]}, "input.time_format"),
        ({"date": 11032024, "x": 1}, "input.time_format"),
        ({"date": 20240311, "time": 930, "x": 1}, "input.time_format"),
        ({"ts": [T, T + 1], "x": [1, 2, 3]}, "input.exclude"),
        ({"time": [0, 1], "x": [1, 2]}, "input.time"),
    ],
)
def test_what_is_ambiguous_names_the_setting(message, setting):
    readings, (refused,) = decode([{"device": "a", **message}], Decoder(build_settings({}), "in"))
    assert not len(readings)
    assert setting in refused.detail
