"""One stream's state as bytes.

A row is little-endian: an 8-byte XXH3 checksum of the rest, the format's version and the recurrent state's width as
32-bit integers, the STREAM record, then each SERIES record followed by its recurrent state
in float32.
"""

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from streamer.errors import StreamerError
from streamer.forecasting.admission import Tables
from streamer.forecasting.columns import Ints
from streamer.forecasting.compiling import kernel
from streamer.forecasting.state import NONE, SERIES, STREAM, WARM_AFTER
from streamer.forecasting.table import Table, as_bytes

VERSION = 1
_CHECKSUM = 8
_HEADER = struct.Struct("<II")
_SERIES_START = _CHECKSUM + _HEADER.size + STREAM.itemsize


def dump(table: Table, names: Sequence[str]) -> list[bytes | None]:
    slots = np.fromiter(map(table.slots.get, names, itertools.repeat(NONE)), np.int64, len(names))
    held = slots[slots != NONE]
    counts = table.streams["series"][held]
    members = np.empty(counts.sum(), np.int64)
    _list_series(table.arrays, held, members)
    body = np.concatenate([as_bytes(table.series)[members], as_bytes(table.recurrent)[members]], 1)
    header = _HEADER.pack(VERSION, table.recurrent.shape[1])

    def row(stream: NDArray[np.uint8], series: NDArray[np.uint8]) -> bytes:
        checksum = xxhash.xxh3_64(header + stream.tobytes())
        checksum.update(series.data)
        return b"".join([checksum.digest(), header, stream.data, series.data])

    spans = itertools.pairwise([0, *counts.cumsum().tolist()])
    rows = (row(stream, body[slice(*span)]) for stream, span in zip(as_bytes(table.streams)[held], spans, strict=True))
    return [None if slot == NONE else next(rows) for slot in slots.tolist()]


def load(table: Table, names: Sequence[str], rows: Sequence[bytes]) -> list[str]:
    """Put `rows` in the table, in place of what it holds under those names. Returns the names of damaged ones."""
    damaged: list[str] = []
    by_width: dict[int, dict[str, bytes]] = {}
    for name, row in zip(names, rows, strict=True):
        if (width := _width(row)) is None:
            damaged.append(name)
        else:
            by_width.setdefault(width, {})[name] = row
    for width, sound in by_width.items():
        table.remove(np.array([table.slots[name] for name in sound if name in table.slots], np.int64))
        slots = np.array([table.slot_for(name) for name in sound], np.int64)
        heads = b"".join(row[_CHECKSUM + _HEADER.size : _SERIES_START] for row in sound.values())
        as_bytes(table.streams)[slots] = np.frombuffer(heads, np.uint8).reshape(len(slots), -1)
        bodies = b"".join(memoryview(row)[_SERIES_START:] for row in sound.values())
        body = np.frombuffer(bodies, np.uint8).reshape(-1, SERIES.itemsize + 4 * width)
        table.widen(width)
        table.reserve(len(body))
        place = slice(table.used, table.used + len(body))
        as_bytes(table.series)[place] = body[:, : SERIES.itemsize]
        as_bytes(table.recurrent)[place, : 4 * width] = body[:, SERIES.itemsize :]
        _link_loaded(table.arrays, slots)
    return damaged


def describe(row: bytes, vectors: bool = True) -> dict[str, Any]:
    """A row as plain data, for people. `vectors` adds each series' hidden and cell state."""
    width = _width(row)
    if width is None:
        raise StreamerError("This stream's checkpoint is damaged. Its worker rebuilds it at its next start.")
    stream = np.frombuffer(row, STREAM, 1, _CHECKSUM + _HEADER.size)[0]
    members = np.frombuffer(row, np.dtype([("series", SERIES), ("recurrent", "f4", (width,))]), offset=_SERIES_START)
    channels = {
        series["label"].tobytes().rstrip(b"\0").decode(errors="ignore"): _describe_series(series)
        | (_describe_vectors(series, recurrent) if vectors else {})
        for series, recurrent in members
    }
    return {"offset": int(stream["offset"]), "readings": int(stream["readings"]), "channels": channels}


def _describe_series(series: np.void) -> dict[str, Any]:
    naive, scored = float(series["mean_naive_error"]), series["scored"] > 0
    return {
        "readings": int(series["steps"]),
        "warm": bool(series["steps"] >= WARM_AFTER),
        "time": int(series["time"]),
        "value": float(series["value"]),
        "cadence": float(series["cadence"]) if series["gaps_seen"] else None,
        "forecast": float(series["expected"]),
        "skill": 1 - float(series["mean_error"]) / naive if naive and series["scored"] >= WARM_AFTER else None,
        "coverage": float(series["mean_covered"]) if scored else None,
        "anomaly": round(float(series["anomaly"]), 3) if scored else None,
        "model": f"{series['model'] - 1:08x}",
    }


def _describe_vectors(series: np.void, recurrent: NDArray[np.float32]) -> dict[str, Any]:
    parts, size = series["recurrent_shape"]
    vectors = recurrent[: parts * size].reshape(parts, size).astype(float).round(6).tolist()
    return {"hidden": vectors[0], "cell": vectors[1] if parts == 2 else None}


def _width(row: bytes) -> int | None:
    """The width of a row's recurrent state, or None if the row is damaged."""
    if len(row) < _CHECKSUM + _HEADER.size or xxhash.xxh3_64_digest(memoryview(row)[_CHECKSUM:]) != row[:_CHECKSUM]:
        return None
    version, width = _HEADER.unpack_from(row, _CHECKSUM)
    if version != VERSION:
        raise StreamerError(f"The checkpoint has format {version}, which is newer than this release. Upgrade streamer.")
    return width


@kernel
def _list_series(tables: Tables, slots: Ints, members: Ints) -> None:
    written = 0
    for slot in slots:
        at = tables.streams[slot].first_series
        for _ in range(tables.streams[slot].series):
            members[written] = at
            at = tables.series[at].next
            written += 1


@kernel
def _link_loaded(tables: Tables, slots: Ints) -> None:
    counts = tables.counts[0]
    for slot in slots:
        stream = tables.streams[slot]
        stream.first_series, stream.changed = counts.slots_used, 0
        for place in range(stream.series):
            series = tables.series[stream.first_series + place]
            series.stream, series.next = slot, stream.first_series + (place + 1) % stream.series
        counts.slots_used += stream.series
        counts.series += stream.series
