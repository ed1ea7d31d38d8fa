"""Whatever arrives: no crash, no effect on other records, and nothing non-finite comes out."""

import asyncio
import importlib
import json
import pkgutil
from random import Random
from typing import get_args
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import streamer
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.formats.decoder import Decoder
from streamer.formats.encoder import encode_forecasts
from streamer.formats.messages import ForecastMessage
from streamer.formats.refusals import REASONS
from streamer.formats.scalars import Clock
from streamer.settings.inputs import Format, InputSettings
from streamer.settings.loading import build_settings
from testbed.payloads import FORMATS, Record, as_rows, decode, render, schema_registry, schemas_for

T = 1_700_000_000_000


@pytest.fixture(scope="module", autouse=True)
def _the_same_examples_after_any_other_tests():
    """Hypothesis draws on the literals of whichever of the project's modules have been imported."""
    for module in pkgutil.walk_packages(streamer.__path__, "streamer."):
        if module.name != "streamer.__main__":
            importlib.import_module(module.name)


def law(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
    )


KEYS = "stream device sensor id ts time date name value x y a.x a data tags fields metrics payload schema clientid content deviceId values entity_id state last_updated bn bt n v t".split()  # noqa: E501, SIM905
ODD = [None, True, 0, -1, 7, 2.5, -0.0, 1e308, -1e308, 2**63, 10**400, float("nan"), T, T // 1000, T / 1000, T * 10**6]
ODD += ["", "a", "b", "7", "1e999", "on", "2023-11-14T22:13:20Z", "2023-11-14", "22:13", '{"x":1}', "\ud800", 'é"\\\n']
scalars = st.sampled_from(ODD) | st.floats() | st.text(max_size=3)
documents = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=5)
)


def mutated(document, random):
    """Most of it is kept, so that neighbours in a batch are nearly alike."""
    if random.random() < 0.06:
        return random.choice([*ODD, {}, [], [document, document], {random.choice(KEYS): document}])
    if isinstance(document, list):
        return [mutated(item, random) for item in document]
    if not isinstance(document, dict):
        return document
    keys = random.sample(list(document), len(document)) if random.random() < 0.2 else list(document)
    return {key: mutated(document[key], random) for key in keys if random.random() > 0.03}


def damaged(body, random):
    at = random.randrange(len(body))
    return (
        body[:at]
        + bytes(random.choices(b'\0\xff "\\,=\n{[i1', k=random.randrange(3)))
        + body[at + random.randrange(3) :]
    )


def in_rows(stream, time, values):
    rows = [[time - 1000 * back, *values.values()] for back in range(3)]
    return {"device": stream, "data": rows} | ({"columns": ["ts", *values]} if stream == "a" else {})


@st.composite
def batches(draw):
    random = Random(draw(st.integers(0, 2**32)))
    usual = draw(st.sampled_from([FORMATS["flat"]] * 5 + [in_rows] * 3 + list(FORMATS.values())))
    made_up = draw(documents)
    bodies = [draw(st.binary(max_size=20))]
    for step in range(24):
        body = usual(random.choice("ab"), T + 1000 * step, {"x": step / 2, "y": 3}) if step % 6 else made_up
        body = body if isinstance(body, bytes) else json.dumps(mutated(body, random)).encode()
        bodies.append(damaged(body, random) if random.random() < 0.15 else body)
    keys, headers = [b"k", b"k", None, b"\0\1", b'"q"', b"{"], [(), (), (), (("device", b"h"),), (("device", None),)]
    return [
        Record(body, random.choice(keys), random.choice([T, T, T, -1, None]), random.choice(headers), offset)
        for offset, body in enumerate(bodies, 1)
    ]


choices = st.sampled_from(
    [{}] * 6
    + [{"input.stream": "stream,record.key"}, {"input.time": "timestamp"}, {"input.time": "record.time"}]
    + [{"input.exclude": "y,data"}, {"input.channels": "x"}, {"input.missing": 3}, {"input.time_unit": "ms"}]
    + [{"limits.nesting": 2}, {"limits.message_bytes": 64}, {"input.time_format": "%Y-%m-%d"}]
    + [{"input.format": name} for name in get_args(Format)]
)


@pytest.fixture(scope="module")
def registry_url():
    with schema_registry(schemas_for(["x", "y"])) as url:
        yield url


def outcome(readings, refusals):
    assert not np.isinf(readings.value).any()
    assert {refused.reason for refused in refusals} <= set(REASONS)
    places = zip(readings.offset.tolist(), readings.index.tolist(), readings.record_time.tolist(), strict=True)
    return [
        (*place, *row[:2], list(row[2].items())) for place, row in zip(places, as_rows(readings), strict=True)
    ], refusals


@law(100)
@given(batches(), choices)
def test_a_record_decodes_the_same_in_any_company(records, chosen):
    chosen = build_settings(chosen)

    async def compare():
        usual = Decoder(chosen, "plant")
        together = outcome(*await usual.decode(records))
        assert outcome(*await usual.decode(records)) == together
        # This one is kept from learning a shape, so it takes every record the general way.
        general = Decoder(chosen, "plant")
        alone = []
        for record in records:
            general._next_lesson = 2
            alone.append(outcome(*await general.decode([record])))
        assert all(readings or refusals for readings, refusals in alone)
        assert tuple([item for part in alone for item in part[side]] for side in (0, 1)) == together

    asyncio.run(compare())


@law(25)
@given(batches(), choices)
def test_junk_gives_finite_forecasts_and_spares_other_streams(registry_url, junk, chosen):
    def forecasts(records, chosen):
        readings, _ = decode(records, Decoder(build_settings(chosen), "plant"))
        return list(
            map(
                msgspec.json.Decoder(ForecastMessage).decode, encode_forecasts(Engine(starter).forecast(readings), 0)[1]
            )
        )

    starter = Model.starter()
    forecasts(junk, chosen)  # A number that is not finite would be a null, which the message's type refuses.
    good = [Record(render("flat", "good", T + 1000 * i, {"x": i % 5}), offset=2 * i + 1) for i in range(len(junk))]
    mixed = [
        record
        for pair in zip(good, junk, strict=True)
        for record in (pair[0], pair[1]._replace(offset=pair[0].offset + 1))
    ]
    registry = {"input.schema_registry.url": registry_url}
    beside = [message.channels["x"].forecast for message in forecasts(mixed, registry) if message.stream == "good"]
    assert beside == pytest.approx([message.channels["x"].forecast for message in forecasts(good, {})], abs=0.01)


@law(50)
@given(
    st.lists(st.integers(-(10**6), 10**19), min_size=1, max_size=3)
    | st.lists(st.datetimes(timezones=st.timezones()).map(lambda moment: moment.isoformat()), min_size=1, max_size=3)
)
def test_a_column_of_times_reads_as_each_would(column):
    clock = Clock(InputSettings(), ZoneInfo("Asia/Tokyo"))
    if (times := clock.read_alike(column)) is not None:
        assert times == list(map(clock.read, column))
