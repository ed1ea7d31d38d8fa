"""Messages whose times or channels are easy to mistake."""

import pytest

from streamer.formats.decoder import Decoder
from streamer.settings.loading import build_settings
from testbed.payloads import as_rows, decode

T = 1_710_115_200_000


def read(*messages):
    readings, refusals = decode([{"device": "a", **message} for message in messages], Decoder(build_settings({}), "in"))
    assert not refusals
    return [(time, {k: v for k, v in values.items() if v is not None}) for _, time, values in as_rows(readings)]


@pytest.mark.parametrize(
    "time",
    [
        {"timestamp": 202403110000},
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
