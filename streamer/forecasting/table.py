"""The state of every stream in an engine, in arrays that grow and shrink with them."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from streamer.forecasting.admission import Tables, forget
from streamer.forecasting.columns import Ints
from streamer.forecasting.compiling import kernel
from streamer.forecasting.state import COUNTS, NONE, PARTITION, SERIES, STREAM, Record

_LARGEST_SPARE = 4096  # series


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A view with a row of bytes for each record, which numpy copies far faster than fields."""
    return array.view(np.uint8).reshape(len(array), array.itemsize * math.prod(array.shape[1:]))


class Table:
    """Arrays are resized in place, which moves pages instead of copying them. Keep no view of one across a call."""

    def __init__(self) -> None:
        self.slots: dict[str, int] = {}
        self.names: list[str] = []
        self.streams = np.zeros(0, STREAM)
        self.series = np.zeros(0, SERIES)
        self.recurrent = np.zeros((0, 0), np.float32)
        """(series, width) As wide as the widest model's state so far."""
        self.partition = np.zeros(1, PARTITION)
        self.counts = np.zeros(1, COUNTS)
        self.arrays = Tables(self.streams, self.series, self.partition, self.counts)
        self.expired: set[str] = set()
        """Streams that were dropped, and may still have a stored row."""
        self._free: list[int] = []

    @property
    def used(self) -> int:
        """Series slots in use, or awaiting `compact`."""
        return int(self.counts["slots_used"][0])

    def locate(self, names: list[str]) -> list[int]:
        """The slots of these streams. New ones get an empty slot."""
        try:
            return list(map(self.slots.__getitem__, names))
        except KeyError:
            return list(map(self.slot_for, names))

    def slot_for(self, name: str) -> int:
        if name not in self.slots:
            if not self._free:
                size = len(self.streams)
                self.streams.resize(size + size // 8 + 16, refcheck=False)
                self.names += [""] * (len(self.streams) - size)
                self._free = list(range(len(self.streams) - 1, size - 1, -1))
            self.slots[name] = self._free.pop()
            self.names[self.slots[name]] = name
        return self.slots[name]

    def reserve(self, series: int) -> None:
        """Make room for this many new series."""
        if (needed := self.used + series) > len(self.series):
            self._resize(needed + min(needed // 16 + 16, _LARGEST_SPARE))

    def widen(self, width: int) -> None:
        if width > self.recurrent.shape[1]:
            self.recurrent = np.pad(self.recurrent, ((0, 0), (0, width - self.recurrent.shape[1]))).copy()

    def remove(self, slots: Ints) -> list[str]:
        """Drop the streams in these distinct slots, and return their names."""
        _empty_streams(self.arrays, slots)
        self.counts["changed"] -= self.streams["changed"][slots].sum()
        self.streams[slots] = 0
        names = [self.names[slot] for slot in slots.tolist()]
        for name in names:
            self.names[self.slots.pop(name)] = ""
        self._free += slots.tolist()
        return names

    def remove_empty(self, slots: Ints) -> None:
        """Drop those of these streams that hold no series. The ones that once did have expired."""
        empty = np.unique(slots[self.streams["series"][slots] == 0])
        once_held = self.streams["expires"][empty] != 0
        self.expired.update(itertools.compress(self.remove(empty), once_held))

    def compact(self) -> None:
        """Move the last series into the slots of dropped ones, and give the memory back."""
        live = int(self.counts["series"][0])
        if live == self.used:
            return
        alive = self.series["stream"][: self.used] != NONE
        holes, movers = np.flatnonzero(~alive[:live]), live + np.flatnonzero(alive[live:])
        as_bytes(self.series)[holes], self.recurrent[holes] = as_bytes(self.series)[movers], self.recurrent[movers]
        destination = np.arange(self.used)
        destination[movers] = holes
        _relink(self.arrays, np.unique(self.series["stream"][holes]).astype(np.int64), destination)
        self.counts["slots_used"] = live
        self._resize(live)

    def _resize(self, size: int) -> None:
        self.series.resize(size, refcheck=False)
        self.recurrent.resize((size, self.recurrent.shape[1]), refcheck=False)


class Share(NamedTuple):
    """A table's part of a chunk of readings."""

    table: Table
    first: int
    end: int
    values: slice


@kernel
def _empty_streams(tables: Tables, slots: Ints) -> None:
    for slot in slots:
        forget(tables.streams[slot], tables)


@kernel
def _relink(tables: Tables, slots: Ints, destination: Ints) -> None:
    for slot in slots:
        stream: Record = tables.streams[slot]
        at = stream.first_series = destination[stream.first_series]
        for _ in range(stream.series):
            tables.series[at].next = destination[tables.series[at].next]
            at = tables.series[at].next
