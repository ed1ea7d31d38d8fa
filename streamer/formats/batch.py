"""Readings gathered in order, one at a time or a run at a time, on their way into columns."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamer.forecasting.columns import NOWHERE, Readings
from streamer.formats.record import Record


class Batch:
    def __init__(self) -> None:
        self._streams: list[str] = []
        self._times: list[int] = []
        self._counts: list[int] = []
        self._offsets: list[int] = []
        self._indexes: list[int] = []
        self._record_times: list[int] = []
        self._codes: list[int] = []
        self._values: list[float] = []
        self._channels: dict[str, int] = {}
        self._codes_of: dict[tuple[str, ...], list[int]] = {}

    def add(self, record: Record, index: int, stream: str, time: int, values: dict[str, float]) -> None:
        self._streams.append(stream)
        self._times.append(time)
        self._counts.append(len(values))
        self._offsets.append(record.offset)
        self._indexes.append(index)
        self._record_times.append(record.timestamp or 0)
        self._codes += self._encode(tuple(values))
        self._values += values.values()

    def add_run(
        self,
        records: Sequence[Record],
        streams: list[str],
        times: list[int],
        channels: tuple[str, ...],
        values: list[float],
    ) -> None:
        """One reading from each record, all with the same channels. `values` runs reading by reading."""
        count = len(records)
        self._streams += streams
        self._times += times
        self._counts += [len(channels)] * count
        self._offsets += [record.offset for record in records]
        self._indexes += [NOWHERE] * count
        self._record_times += [record.timestamp or 0 for record in records]
        self._codes += self._encode(channels) * count
        self._values += values

    def readings(self, sentinels: Sequence[float]) -> Readings:
        values = _array(self._values, "d")
        values[np.isinf(values)] = np.nan
        for sentinel in sentinels:
            values[values == sentinel] = np.nan
        return Readings(
            self._streams,
            list(self._channels),
            np.arange(len(self._streams)),
            _array(self._times),
            _array([0, *self._counts]).cumsum(),
            _array(self._codes),
            values,
            _array(self._offsets),
            _array(self._indexes),
            _array(self._record_times),
        )

    def _encode(self, channels: tuple[str, ...]) -> list[int]:
        codes = self._codes_of.get(channels)
        if codes is None:
            codes = [self._channels.setdefault(name, len(self._channels)) for name in channels]
            self._codes_of[channels] = codes
        return codes


def _array(items: list[Any], code: str = "q") -> Any:
    """Twice as fast as np.array."""
    array = np.empty(len(items), np.float64 if code == "d" else np.int64)
    struct.Struct(f"{len(items)}{code}").pack_into(array, 0, *items)
    return array
