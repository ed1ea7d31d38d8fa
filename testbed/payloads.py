"""The same readings in every payload format, and a stand-in for a schema registry."""

import asyncio
import io
import itertools
import json
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, NamedTuple

import fastavro

from streamer.forecasting.columns import Readings
from streamer.formats.decoder import Decoder
from streamer.formats.refusals import Refusal
from testbed.process import HOST

Values = Mapping[str, float]

AVRO_SCHEMA_ID = 1


class Record(NamedTuple):
    """What the decoder reads of a Kafka record."""

    value: Any
    key: bytes | None = None
    timestamp: int | None = 1_800_000_000_000
    headers: tuple[tuple[str, bytes], ...] = ()
    offset: int = 0


def _json(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def _iso(time: int) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=time)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def avro_schema(channels: Mapping[str, Any] | list[str]) -> dict[str, Any]:
    fields = [("stream", "string"), ("timestamp", {"type": "long", "logicalType": "timestamp-millis"})]
    fields += [(channel, "double") for channel in channels]
    return {"type": "record", "name": "Reading", "fields": [{"name": name, "type": kind} for name, kind in fields]}


def framed_avro(schema: Any, document: Any, schema_id: int = AVRO_SCHEMA_ID) -> bytes:
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, document)
    return b"\0" + schema_id.to_bytes(4) + body.getvalue()


def _flat(stream: str, time: int, values: Values) -> dict[str, Any]:
    return {"stream": stream, "timestamp": time, **values}


def _influx(stream: str, time: int, values: Values) -> bytes:
    fields = ",".join(f"{name}={value}" for name, value in values.items())
    return f"sensors,device={stream} {fields} {time * 10**6}\n".encode()


def _connect(stream: str, time: int, values: Values) -> Any:
    types = {"stream": "string", "timestamp": "int64", **dict.fromkeys(values, "double")}
    fields = [{"type": kind, "optional": False, "field": name} for name, kind in types.items()]
    return {"schema": {"type": "struct", "fields": fields, "optional": False}, "payload": _flat(stream, time, values)}


def _things_stack(stream: str, time: int, values: Values) -> Any:
    gateways = [{"gateway_ids": {"gateway_id": "roof"}, "rssi": -35, "snr": 5.2}]
    return {
        "end_device_ids": {"device_id": stream, "application_ids": {"application_id": "plant"}},
        "received_at": _iso(time).replace("Z", "123456Z"),
        "uplink_message": {"f_port": 1, "f_cnt": 7, "decoded_payload": values, "rx_metadata": gateways},
    }


def _chirpstack(stream: str, time: int, values: Values) -> Any:
    device = {"applicationName": "plant", "deviceName": "pump", "devEui": stream}
    return {"time": _iso(time), "deviceInfo": device, "fPort": 1, "object": values, "rxInfo": [{"rssi": -36}]}


def _senml(stream: str, time: int, values: Values) -> Any:
    first, *rest = [{"n": name, "v": value} for name, value in values.items()]
    return [{"bn": stream, "bt": time / 1000, **first}, *rest]


def _only(values: Values) -> float:
    return next(iter(values.values()))


FORMATS: dict[str, Callable[[str, int, Values], Any]] = {
    "flat": _flat,
    "nested": lambda s, t, v: {"device": {"id": s}, "time": _iso(t), "data": v},
    "array": lambda s, t, v: [_flat(s, t, v)],
    "pairs": lambda s, t, v: {"deviceId": s, "ts": t, "readings": [{"name": n, "value": x} for n, x in v.items()]},
    "influx": _influx,
    "telegraf": lambda s, t, v: {"fields": v, "name": "sensors", "tags": {"device": s}, "timestamp": t / 1000},
    "connect": _connect,
    "avro": lambda s, t, v: framed_avro(avro_schema(v), _flat(s, t, v)),
    "framed_json": lambda s, t, v: b"\0\0\0\0\2" + _json(_flat(s, t, v)),
    "emqx": lambda s, t, v: {"clientid": s, "topic": "plant", "qos": 1, "timestamp": t, "payload": json.dumps(v)},
    "azure": lambda s, t, v: {"deviceId": s, "enqueuedTime": _iso(t), "sequenceNumber": 7, "content": json.dumps(v)},
    "thingsboard": lambda s, t, v: {"ts": t, "values": v},
    "things_stack": _things_stack,
    "chirpstack": _chirpstack,
    "senml": _senml,
    "number": lambda s, t, v: _only(v),
    "home_assistant": lambda s, t, v: {"entity_id": s, "state": str(_only(v)), "last_updated": _iso(t)},
}
ONE_CHANNEL = ("number", "home_assistant")
"""The formats that carry only a reading's first value."""


def render(kind: str, stream: str, time: int, values: Values) -> bytes:
    """A reading as one of FORMATS. Send it keyed by `stream` and stamped with `time`, which some formats lack.

    All read with default settings, except that `avro` needs the URL of a `schema_registry`.
    """
    document = FORMATS[kind](stream, time, values)
    return document if isinstance(document, bytes) else _json(document)


def schemas_for(channels: list[str]) -> dict[str, Any]:
    """What a registry must answer for the `avro` and `framed_json` formats."""
    return {
        f"/schemas/ids/{AVRO_SCHEMA_ID}": {"schema": json.dumps(avro_schema(channels))},
        "/schemas/ids/2": {"schema": "{}", "schemaType": "JSON"},
    }


@contextmanager
def schema_registry(answers: Mapping[str, Any], authorization: str | None = None) -> Iterator[str]:
    """Gives the URL of a registry on loopback. `answers` has a JSON body or an HTTP status by path, and may change."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            answer = answers.get(self.path) if self.headers["Authorization"] == authorization else 401
            status = answer if isinstance(answer, int) else 200 if answer else 404
            self.send_response(status)
            self.end_headers()
            self.wfile.write(_json(answer if status == 200 else {"error_code": answer or 40403}))

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def decode(messages: Iterable[Any], decoder: Decoder) -> tuple[Readings, list[Refusal]]:
    """Decode records, bodies or JSON documents as one batch. Those without an offset are numbered."""
    records = [item if isinstance(item, Record) else Record(item) for item in messages]
    records = [
        record._replace(
            value=record.value if isinstance(record.value, bytes | None) else _json(record.value),
            offset=record.offset or place,
        )
        for place, record in enumerate(records)
    ]
    return asyncio.run(decoder.decode(records))


def as_rows(readings: Readings) -> list[tuple[str, int, dict[str, float | None]]]:
    """Each reading's stream, time and values, with None for one that is missing."""
    values = [None if math.isnan(value) else value for value in readings.value.tolist()]
    names = [readings.channels[code] for code in readings.channel]
    spans = itertools.starmap(slice, itertools.pairwise(readings.starts.tolist()))
    return [
        (readings.streams[stream], time, dict(zip(names[span], values[span], strict=True)))
        for stream, time, span in zip(readings.stream, readings.time.tolist(), spans, strict=True)
    ]
