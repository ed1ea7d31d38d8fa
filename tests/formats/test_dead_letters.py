"""However many of a message's readings are refused, each letter holds all its bytes, and the letters are few."""

import json

import pytest

from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.formats.decoder import Decoder
from streamer.formats.refusals import engine_refusals, write_letters
from streamer.settings.loading import build_settings
from testbed.payloads import Record, decode

T = 1_700_000_000_000


def letters(count):
    """The headers for a message in which `count` readings are refused: every other one has no time, or no number."""
    bad = [{"ts": "soon", "x": 1} if n % 2 else {"ts": T, "x": "none"} for n in range(count)]
    readings = [{"stream": "good", "ts": T, "x": 1}] * 500 + [{"stream": "bad", **reading} for reading in bad]
    record = Record(json.dumps(readings).encode(), b"k")
    decoded, refusals = decode([record], Decoder(build_settings({}), "plant"))
    refusals += engine_refusals(Engine(Model.starter()).forecast(decoded))
    written = list(write_letters(((record, refusal, 0) for refusal in sorted(refusals)), "plant", 10**6))
    assert {letter[:2] for letter in written} == {(record.key, record.value)}
    return [dict(headers) for _, _, headers in written]


def test_up_to_a_hundred_readings_have_a_letter_each():
    assert [int(letter["index"]) for letter in letters(100)] == list(range(500, 600))


@pytest.mark.parametrize("count", [101, 5001])
def test_more_share_letters_that_account_for_each(count):
    written = letters(count)
    assert len(written) <= 102
    covered = []
    for letter in written:
        places = range(int(letter["index"]), int(letter.get("last_index", letter["index"])) + 1, 2)
        assert len(places) == int(letter.get("count", 1))
        assert letter["reason"] == (b"time" if places[0] % 2 else b"empty")
        covered += places
    assert sorted(covered) == list(range(500, 500 + count))
