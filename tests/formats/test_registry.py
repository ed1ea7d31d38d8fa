"""Confluent framing, against a stand-in registry."""

import base64
import json
from decimal import Decimal

import pytest

from streamer.formats.decoder import Decoder
from streamer.formats.registry import RegistryUnavailable
from streamer.settings.loading import build_settings
from testbed.payloads import Record, as_rows, decode, framed_avro, render, schema_registry, schemas_for
from testbed.process import HOST, free_port

T = 1_700_000_000_000
MESSAGE = render("avro", "a", T, {"x": 1.5})
READING = ("a", T, {"x": 1.5})


def decoder(url, **more):
    settings = {f"input.schema_registry.{key}": value for key, value in {"url": url, **more}.items()}
    return Decoder(build_settings(settings), "plant")


def record_of(**fields):
    return {
        "type": "record",
        "name": "Reading",
        "fields": [{"name": name, "type": kind} for name, kind in fields.items()],
    }


def serving(*schemas):
    return schema_registry({f"/schemas/ids/{n}": {"schema": json.dumps(schema)} for n, schema in enumerate(schemas, 1)})


def test_avro_types_and_an_avro_key():
    schema = record_of(
        taken={"type": "long", "logicalType": "timestamp-micros"},
        level=["null", "float"],
        price={"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
    )
    value = framed_avro(schema, {"taken": T * 1000, "level": None, "price": Decimal("1.25")})
    with serving(schema, "string") as url:
        readings, _ = decode([Record(value, key=framed_avro("string", "pump", 2))], decoder(url))
    assert as_rows(readings) == [("pump", T, {"level": None, "price": 1.25, "taken": None})]


def test_a_schema_that_refers_to_another():
    inner = record_of(x="double") | {"name": "Inner"}
    references = [{"name": "Inner", "subject": "a/b", "version": 3}]
    answers = {
        "/schemas/ids/1": {"schema": json.dumps(record_of(stream="string", env="Inner")), "references": references},
        "/subjects/a%2Fb/versions/3": {"schema": json.dumps(inner)},
    }
    value = framed_avro(record_of(stream="string", env=inner), {"stream": "a", "env": {"x": 2}})
    with schema_registry(answers) as url:
        assert as_rows(decode([value], decoder(url))[0])[0][2] == {"env.x": 2}


@pytest.mark.parametrize("status", [500, 401, 404, 302])
def test_an_outage_is_no_dead_letter_and_passes(status):
    answers = {"/schemas/ids/1": status}
    with schema_registry(answers) as url:
        reader = decoder(url)
        with pytest.raises(RegistryUnavailable, match=r"input\.schema_registry"):
            decode([MESSAGE], reader)
        answers.update(schemas_for(["x"]))
        assert as_rows(decode([MESSAGE], reader)[0]) == [READING]
    assert as_rows(decode([MESSAGE], reader)[0]) == [READING], "a schema is fetched once"


def test_an_unreachable_registry_leaks_no_password():
    with pytest.raises(RegistryUnavailable) as raised:
        decode([MESSAGE], decoder(f"http://user:hunter2@{HOST}:{free_port()}"))
    assert "hunter2" not in str(raised.value)


def test_logging_in():
    with schema_registry(schemas_for(["x"]), f"Basic {base64.b64encode(b'user:secret').decode()}") as url:
        assert as_rows(decode([MESSAGE], decoder(url, username="user", password="secret"))[0]) == [READING]


def test_what_the_registry_cannot_help_is_refused():
    answers = schemas_for(["x"]) | {"/schemas/ids/3": {"schema": "", "schemaType": "PROTOBUF"}}
    with schema_registry(answers) as url:
        readings, refusals = decode([b"\0\0\0\0\3a", b"\0\0\0\0\4a", MESSAGE[:-3], MESSAGE], decoder(url))
    assert [refused.reason for refused in refusals] == ["schema", "schema", "unreadable"]
    assert as_rows(readings) == [READING]


@pytest.mark.parametrize("field", [["null", "Reading"], {"type": "array", "items": "null"}])
def test_schemas_under_which_a_few_bytes_exhaust_the_process(field):
    with serving(record_of(next=field)) as url:
        assert decode([b"\0\0\0\0\1\2\0"], decoder(url))[1][0].reason == "schema"
