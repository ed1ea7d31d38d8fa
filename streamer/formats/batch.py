"""What the groups of a batch gave, put back in the order of its records."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamer.forecasting.columns import NOWHERE, Floats, Ints, Readings
from streamer.formats.groups import Column, Group
from streamer.formats.record import Record
from streamer.formats.refusals import EMPTY, Refusal
from streamer.formats.scalars import to_array


class Batch:
    """A row is a reading, a part of one, or a refusal, which has no values."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        self._groups: list[Group] = []
        self._streams: list[str] = []
        self._times: list[int] = []
        self._widths: list[int] = []
        self._codes: list[Ints] = []
        self._values: list[Floats] = []
        self._channels: dict[str, int] = {}
        self._refusals: dict[int, tuple[str, str]] = {}

    def add(self, group: Group, streams: Column, times: Column, channels: Sequence[str], table: Floats) -> None:
        """Readings that all have the same channels."""
        codes = np.empty(table.shape, np.int64)
        codes[:] = self._encode(channels)
        self._add(group, streams, times, len(channels), codes.ravel(), table.ravel())

    def add_named(self, group: Group, streams: Column, times: Column, channels: Column, values: Floats) -> None:
        """One value an item."""
        self._encode(list(dict.fromkeys(channels)))
        self._add(group, streams, times, 1, to_array(list(map(self._channels.__getitem__, channels))), values)

    def refuse(self, group: Group, reason: str, detail: str) -> None:
        count, first = len(group.owner), len(self._streams)
        self._refusals.update(dict.fromkeys(range(first, first + count), (reason, detail)))
        self._add(group, [""] * count, [0] * count, 0, np.empty(0, np.int64), np.empty(0))

    def finish(self, offsets: Ints, sentinels: Sequence[float]) -> tuple[Readings, list[Refusal]]:
        owner = self._owners()
        is_one_each = len(owner) == len(self.records) and not any(group.rank for group in self._groups)
        if not is_one_each or len(self._groups) > 1:
            silent = np.flatnonzero(np.bincount(owner, minlength=len(self.records)) == 0).tolist()
            if silent:
                self.refuse(Group(silent, []), *EMPTY)
                owner, is_one_each = self._owners(), False
        rows = self._rows(owner, offsets, sentinels)
        if len(self._groups) > 1:
            order = self._order(owner)
            rows, owner = rows[order], owner[order]
        if not is_one_each:
            rows = _numbered(*_merged(_oldest_first(rows, owner), owner))
        if not self._refusals:
            return rows, []
        refused = rows.starts[1:] == rows.starts[:-1]
        places = zip(*(column[refused].tolist() for column in (rows.offset, rows.index, rows.stream)), strict=True)
        return rows[~refused], [Refusal(offset, index, *self._refusals[row]) for offset, index, row in places]

    def _add(self, group: Group, streams: Column, times: Column, width: int, codes: Ints, values: Floats) -> None:
        self._groups.append(group)
        self._streams += streams
        self._times += times
        self._widths.append(width)
        self._codes.append(codes)
        self._values.append(values)

    def _encode(self, channels: Sequence[str]) -> list[int]:
        return [self._channels.setdefault(name, len(self._channels)) for name in channels]

    def _owners(self) -> Ints:
        if len(self._groups) == 1 and isinstance(self._groups[0].owner, range):
            return np.arange(len(self.records))
        return to_array(list(itertools.chain.from_iterable(group.owner for group in self._groups)))

    def _rows(self, owner: Ints, offsets: Ints, sentinels: Sequence[float]) -> Readings:
        values = np.concatenate([np.empty(0), *self._values])
        values[np.isinf(values)] = np.nan
        for sentinel in sentinels:
            values[values == sentinel] = np.nan
        counts = [1, *(len(group.owner) for group in self._groups)]
        return Readings(
            self._streams,
            list(self._channels),
            np.arange(len(owner)),
            to_array(self._times),
            np.array([0, *self._widths]).repeat(counts).cumsum(),
            np.concatenate([np.empty(0, np.int64), *self._codes]),
            values,
            offsets[owner],
            np.full(len(owner), NOWHERE),
            to_array([record.timestamp or 0 for record in self.records])[owner],
        )

    def _order(self, owner: Ints) -> Ints:
        if not any(group.rank for group in self._groups):
            return owner.argsort(kind="stable")
        ranks = list(itertools.chain.from_iterable(group.rank or [()] * len(group.owner) for group in self._groups))
        by_rank = to_array(sorted(range(len(ranks)), key=ranks.__getitem__))
        return by_rank[owner[by_rank].argsort(kind="stable")]


def _oldest_first(rows: Readings, owner: Ints) -> Readings:
    """Sort each message in which streams step back more often than ahead. All but its first would be late."""
    steps = np.sign(np.diff(rows.time)) * _follows_a_sibling(rows, owner)
    if steps.min(initial=0) == 0:
        return rows
    backward = np.bincount(owner[1:], steps * _continues_its_stream(rows), owner[-1] + 1) < 0
    return rows[np.lexsort((rows.time * backward[owner], owner))]


def _follows_a_sibling(rows: Readings, owner: Ints) -> NDArray[np.bool_]:
    """For each row but the first: it and the one before are of one message, and neither is a refusal."""
    has_values = rows.starts[1:] > rows.starts[:-1]
    return (owner[1:] == owner[:-1]) & has_values[1:] & has_values[:-1]


def _continues_its_stream(rows: Readings) -> NDArray[np.bool_]:
    """For each row but the first."""
    names = list(map(rows.streams.__getitem__, rows.stream.tolist()))
    return np.fromiter(map(operator.eq, names[1:], names), bool, len(names) - 1)


def _merged(rows: Readings, owner: Ints) -> tuple[Readings, Ints]:
    """Neighbours of one message, stream and time become one reading, unless a channel repeats among them."""
    if len(rows) < 2:
        return rows, owner
    joins = _follows_a_sibling(rows, owner) & (rows.time[1:] == rows.time[:-1])
    if not joins.any():
        return rows, owner
    joins &= _continues_its_stream(rows)
    run = np.concatenate([[0], np.cumsum(~joins)])
    cells = np.sort(run[rows.owners()] * len(rows.channels) + rows.channel)
    joins &= ~np.isin(run[1:], cells[1:][cells[1:] == cells[:-1]] // len(rows.channels))
    first = np.flatnonzero(np.concatenate([[True], ~joins]))
    kept = {name: getattr(rows, name)[first] for name in ("stream", "time", "offset", "index", "record_time")}
    return replace(rows, starts=np.append(rows.starts[first], rows.starts[-1]), **kept), owner[first]


def _numbered(rows: Readings, owner: Ints) -> Readings:
    """Give each row its place in its message. A message that is wrong throughout is refused once, as a whole."""
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    has_values = np.bincount(owner, np.diff(rows.starts))[owner] > 0
    rows = replace(rows, index=np.where(has_values & (np.bincount(owner)[owner] > 1), place, NOWHERE))
    return rows if has_values.all() else rows[has_values | (place == 0)]
