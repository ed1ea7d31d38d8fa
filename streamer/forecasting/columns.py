"""What goes into the engine and what comes out, in columns.

Shapes: n readings, m values (one channel of one reading each), h steps ahead. Times are epoch milliseconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]

NOWHERE = -1
"""The offset of a reading that is on no topic, and the index of one that had its message to itself."""


class Outcome(IntEnum):
    FORECAST = 0
    DUPLICATE = 1
    REPLAYED = 2
    """The stream's state already holds this position."""
    LATE = 3
    EMPTY = 4
    """It has no value, and no channel that has had one."""
    TOO_MANY_CHANNELS = 5
    TOO_MANY_SERIES = 6


@dataclass(frozen=True, slots=True)
class Readings:
    """Readings in the order they are to be taken. Every array is contiguous, and int64 but for `value`."""

    streams: Sequence[str]
    """Names that `stream` points into. A name may repeat, or go unused."""
    channels: Sequence[str]
    """Distinct names that `channel` points into."""
    stream: Ints
    time: Ints
    starts: Ints
    """(n + 1) Reading i owns the values from starts[i] up to starts[i + 1], at most one a channel."""
    channel: Ints
    value: Floats
    """(m) NaN where the channel was named but its value is missing."""
    offset: Ints
    index: Ints
    record_time: Ints
    """(n) The Kafka record's own time, by which idle streams expire. Unused where `offset` is NOWHERE."""

    @classmethod
    def from_table(
        cls, streams: Sequence[str], stream: ArrayLike, time: ArrayLike, channels: Sequence[str], values: ArrayLike
    ) -> Self:
        """Readings that are on no topic, from `values` of shape (n, channels). NaN cells are left out."""
        times = np.array(time, np.int64)
        table = np.asarray(values, np.float64).reshape(len(times), len(channels))
        present = ~np.isnan(table)
        nowhere = np.full(len(times), NOWHERE)
        channel = np.ascontiguousarray(present.nonzero()[1])
        starts = _starts(present.sum(1))
        codes = np.array(stream, np.int64)
        return cls(streams, channels, codes, times, starts, channel, table[present], nowhere, nowhere, times)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """One batch of all the `parts`, in which each stream has one name."""
        streams: dict[str, int] = {}
        channels: dict[str, int] = {}

        def recode(codes: Ints, names: Sequence[str], known: dict[str, int]) -> Ints:
            used, inverse = np.unique(codes, return_inverse=True)
            return np.array([known.setdefault(names[code], len(known)) for code in used.tolist()], np.int64)[inverse]

        def join(arrays: list[Ints]) -> Ints:
            return np.concatenate([np.empty(0, np.int64), *arrays])

        stream = join([recode(part.stream, part.streams, streams) for part in parts])
        channel = join([recode(part.channel, part.channels, channels) for part in parts])
        return cls(
            list(streams),
            list(channels),
            stream,
            join([part.time for part in parts]),
            _starts(join([np.diff(part.starts) for part in parts])),
            channel,
            np.concatenate([np.empty(0), *(part.value for part in parts)]),
            join([part.offset for part in parts]),
            join([part.index for part in parts]),
            join([part.record_time for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, which: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        """The readings picked by a slice, a mask or an array of positions."""
        starts, values = _pick(self.starts, which)
        stream, time, offset, index, record_time = (
            np.ascontiguousarray(column[which])
            for column in (self.stream, self.time, self.offset, self.index, self.record_time)
        )
        channel, value = self.channel[values], self.value[values]
        return type(self)(self.streams, self.channels, stream, time, starts, channel, value, offset, index, record_time)

    def owners(self) -> Ints:
        """(m) The reading that each value belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))


@dataclass(frozen=True, slots=True)
class Forecasts:
    """The engine's answer, aligned with `readings`. Only readings whose outcome is FORECAST have forecasts."""

    readings: Readings
    model: str
    outcome: NDArray[np.uint8]
    warm: NDArray[np.bool_]
    """(n) Whether all the reading's series have seen enough to be trusted."""
    pacer: Ints
    """(n) The value whose channel reports most often: its `targets` are the message's."""
    targets: Ints
    """(m, h)"""
    forecast: Floats
    """(m, h) Finite, or NaN throughout where the value has no forecast. So are `lower` and `upper`."""
    lower: Floats
    upper: Floats
    anomaly: Floats
    """(m) NaN where there was no value, or no forecast before it. So are the next three."""
    error: Floats
    """(m) How far the forecast before it missed this value, in units of the series' usual change."""
    naive_error: Floats
    """(m) The same for "the last value stays"."""
    covered: Floats
    """(m) 1 where the value fell inside the band before it, else 0."""

    def __getitem__(self, which: NDArray[np.bool_]) -> Self:
        starts, values = _pick(self.readings.starts, which)
        pacer = (self.pacer - self.readings.starts[:-1])[which] + starts[:-1]
        columns = self.forecast, self.lower, self.upper, self.anomaly, self.error, self.naive_error, self.covered
        head = self.readings[which], self.model, self.outcome[which], self.warm[which], pacer, self.targets[values]
        return type(self)(*head, *(column[values] for column in columns))


def _pick(starts: Ints, which: slice | NDArray[np.integer] | NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """The `starts` of the picked readings, and the places of their values."""
    first = starts[:-1][which]
    counts = starts[1:][which] - first
    picked = _starts(counts)
    return picked, np.repeat(first - picked[:-1], counts) + np.arange(picked[-1])


def _starts(counts: Ints) -> Ints:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])
