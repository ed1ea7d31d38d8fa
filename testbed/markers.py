"""Answers a coordinator's WriteTxnMarkers request (version 2) in the broker's place, writing no marker."""

from io import BytesIO

from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int8, Int16, Int32, Int64, Schema, String

WRITE_MARKERS = 27

_TAGS = "tags", Int8  # Their count, which is zero.
_NAME = "name", CompactString("utf-8")
_HEADER = Schema(("key", Int16), ("version", Int16), ("correlation", Int32), ("client", String("utf-8")), _TAGS)
_ASKED = CompactArray(
    ("producer", Int64),
    ("epoch", Int16),
    ("commit", Boolean),
    ("topics", CompactArray(_NAME, ("partitions", CompactArray(Int32)), _TAGS)),
    ("coordinator_epoch", Int32),
    ("transaction_version", Int8),
    _TAGS,
)
_RESULTS = CompactArray(_NAME, ("partitions", CompactArray(("number", Int32), ("error", Int16), _TAGS)), _TAGS)
_ANSWER = Schema(
    ("correlation", Int32), _TAGS, ("markers", CompactArray(("producer", Int64), ("topics", _RESULTS), _TAGS)), _TAGS
)


def pretend_written(request: bytes) -> bytes:
    source = BytesIO(request)
    correlation = _HEADER.decode(source)[2]
    markers = [
        (producer, [(name, [(number, 0, 0) for number in numbers], 0) for name, numbers, _ in topics], 0)
        for producer, _, _, topics, *_ in _ASKED.decode(source) or ()
    ]
    return _ANSWER.encode((correlation, 0, markers, 0))
