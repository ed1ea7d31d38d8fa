"""The engine. Serving, priming, recovery, file runs, backtests and training all go through it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from streamer.forecasting import admission, bands, features, recurrence, rows, sequences
from streamer.forecasting.calendar import DAY, utc_offsets
from streamer.forecasting.candidates import CANDIDATES
from streamer.forecasting.columns import Floats, Forecasts, Ints, Outcome, Readings
from streamer.forecasting.features import LEADER_INPUTS, LEADERS, Features
from streamer.forecasting.inputs import INPUTS
from streamer.forecasting.model import Model
from streamer.forecasting.network import BAND_COVERAGES
from streamer.forecasting.state import LAGS, NONE, PARTITION, WARM_AFTER, WORK, Record
from streamer.forecasting.table import Table, channel_key, channel_labels
from streamer.settings.learning import ForecastSettings
from streamer.settings.limits import LimitSettings

_CHUNK = 1536  # values: few enough that the loops hand them on in cache
_MOST_EXPIRED_A_CALL = 5000


class Chunk(NamedTuple):
    """Some readings of a batch, admitted and learned, and ready for the network."""

    readings: slice
    values: slice
    starts: Ints
    work: Record
    plan: sequences.Plan
    features: Features
    channel: Ints
    """(rows) The model's index for each row's channel."""


class Engine:
    """The state of a set of streams, such as one partition's. Not thread-safe."""

    def __init__(self, model: Model, settings: ForecastSettings | None = None, limits: LimitSettings | None = None):
        limits = limits or LimitSettings()
        self.settings = settings or ForecastSettings()
        self._limits = admission.Limits(
            limits.channels, limits.series, int(1000 * limits.idle), int(1000 * limits.idle_after_one)
        )
        self._table = Table()
        self._expired: set[str] = set()
        self._to_coverage = _width_weights(self.settings.coverage)
        self.use(model)

    def use(self, model: Model) -> None:
        """Serve with `model` from now on. Each series is re-primed when its next value comes."""
        self.model = model
        self._table.widen(math.prod(model.network.state_shape))

    @torch.inference_mode()
    def forecast(self, readings: Readings) -> Forecasts:
        n, m, horizon = len(readings), len(readings.value), self.settings.horizon
        outcome = np.empty(n, np.uint8)
        per_reading = np.empty(n, np.bool_), np.empty(n, np.int64)
        per_value = np.empty((m, horizon), np.int64), *np.empty((3, m, horizon)), *np.empty((4, m))
        bounds = self._bounds(readings)
        steps = range(1, horizon + 1)
        for chunk in self.learn(readings, steps, outcome):
            out = bands.Answers(*(a[chunk.readings] for a in per_reading), *(a[chunk.values] for a in per_value))
            guesses = self._guess(chunk, steps)
            bands.answer(
                self._table.series, chunk.starts, chunk.work, guesses, self.settings.coverage, bounds[chunk.values], out
            )
            out.pacer[out.pacer != NONE] += chunk.values.start
            self._to_utc(readings, chunk, out.targets)
        return Forecasts(readings, self.model.id, outcome, *per_reading, *per_value)

    def prime(self, readings: Readings) -> None:
        """Reach the state that `forecast` would, without holding all the output."""
        for first in range(0, len(readings), 65536):
            self.forecast(readings[first : first + 65536] if len(readings) > 65536 else readings)

    def learn(self, readings: Readings, steps: Sequence[int], outcome: NDArray[np.uint8]) -> Iterator[Chunk]:
        """The part of `forecast` that comes before the network, which training reads. Fills `outcome` (n)."""
        table, model = self._table, self.model
        slots = table.locate(readings)
        offsets = utc_offsets(readings.time, self.settings.timezone)
        keys = np.array([channel_key(name) for name in readings.channels], np.uint64)
        labels = channel_labels(readings.channels)
        indexes = np.array([model.channel_index.get(name, 0) for name in readings.channels], np.int64)
        leaders = _leader_keys(model, readings.channels)
        for part in _chunks(readings.starts):
            values = slice(int(readings.starts[part.start]), int(readings.starts[part.stop]))
            starts, channel = readings.starts[part.start : part.stop + 1] - values.start, readings.channel[values]
            batch = admission.Arrivals(
                slots[part],
                _writable(readings.time[part]),
                offsets[part],
                starts,
                *map(_writable, (channel, readings.value[values], readings.offset[part], readings.index[part])),
                _writable(readings.record_time[part]),
                keys,
                labels,
            )
            work = np.zeros(len(channel), WORK)
            done = 0
            while (done := admission.admit(batch, table.arrays, self._limits, work, outcome[part], done)) < len(
                batch.slot
            ):
                table.reserve(int(starts[done + 1] - starts[done]))
            recurrence.reprime(table, model, work)
            plan = sequences.plan(table.series, work)
            out = Features(
                np.empty((plan.rows, INPUTS), np.float32),
                np.empty((plan.rows, len(steps), CANDIDATES), np.float32),
                np.zeros((plan.rows, leaders.shape[1] * LEADER_INPUTS), np.float32),
            )
            scratch = np.empty((2, LAGS), np.float32)
            features.compute(table.arrays, starts, work, leaders[channel], np.array(steps), out, scratch)
            yield Chunk(part, values, starts, work, plan, out, sequences.by_row(plan, work, indexes[channel]))
        if (refused := outcome >= Outcome.EMPTY).any():
            touched = np.unique(slots[refused])
            empty = touched[table.streams["series"][touched] == 0]
            had_state = table.streams["expires"][empty] != 0
            self._expired.update(table.remove(empty[had_state]))
            table.remove(empty[~had_state])

    def __contains__(self, stream: str) -> bool:
        return stream in self._table.slots

    @property
    def stream_count(self) -> int:
        return len(self._table.slots)

    @property
    def series_count(self) -> int:
        return int(self._table.counts["series"][0])

    def depths(self) -> Ints:
        """How many values each series has seen."""
        series = self._table.series[: self._table.used]
        return series["steps"][series["stream"] != NONE]

    def warm_count(self) -> int:
        return int(np.count_nonzero(self.depths() >= WARM_AFTER))

    def expire(self) -> int:
        """Free some of the streams that their next reading would find expired anyway, and return how many."""
        streams = self._table.streams
        idle = (streams["expires"] < self._table.partition["clock"][0]) & (streams["series"] > 0)
        names = self._table.remove(np.flatnonzero(idle)[:_MOST_EXPIRED_A_CALL])
        self._expired.update(names)
        self._table.compact()
        return len(names)

    @property
    def changed_count(self) -> int:
        return int(self._table.counts["changed"][0]) + len(self._expired)

    def take_changes(self) -> tuple[list[str], list[str]]:
        """The streams that changed and those that expired, since the last call."""
        table = self._table
        slots = np.flatnonzero(table.streams["changed"])
        table.streams["changed"][slots] = table.counts["changed"] = 0
        expired, self._expired = [name for name in self._expired if name not in table.slots], set()
        return list(map(table.names.__getitem__, slots.tolist())), expired

    def touch_all(self) -> None:
        """Count every stream as changed."""
        self._table.streams["changed"] = self._table.streams["series"] > 0
        self._table.counts["changed"] = self.stream_count

    def dump(self, streams: Sequence[str]) -> list[bytes | None]:
        """A row for each stream, or None for one that is not held."""
        return rows.dump(self._table, streams)

    def load(self, streams: Sequence[str], dumped: Sequence[bytes]) -> list[str]:
        """Take in dumped rows, and return the streams whose rows are damaged."""
        return rows.load(self._table, streams, dumped)

    @property
    def clock(self) -> bytes:
        """The record time by which streams expire. Restore it with the offset that it was taken at."""
        return self._table.partition.tobytes()

    @clock.setter
    def clock(self, saved: bytes) -> None:
        self._table.partition[:] = np.frombuffer(saved, PARTITION)

    def _guess(self, chunk: Chunk, steps: range) -> bands.Guesses:
        if not chunk.plan.rows:
            return bands.Guesses(*(np.empty((0, *[2] * extra), np.float32) for extra in (1, 2, 1, 2)))
        memory = recurrence.advance(
            self._table, self.model, chunk.plan.series, chunk.plan.blocks, chunk.features.inputs
        )
        change, widths = self.model.network(memory, *map(torch.from_numpy, (*chunk.features, chunk.channel)), steps)
        widths = (widths.reshape(-1, 4) @ self._to_coverage[0]).add_(self._to_coverage[1]).clamp_(-7, 12).exp_()
        sides = widths.numpy().reshape(len(change), len(steps), 4)
        return bands.Guesses(
            change.numpy(),
            np.ascontiguousarray(sides[..., :2]),
            np.ascontiguousarray(sides[:, 0, 2:]),
            chunk.features.candidates,
        )

    def _bounds(self, readings: Readings) -> Floats:
        if not self.settings.bounds:
            return np.empty((0, 2))
        table = np.tile([-math.inf, math.inf], (len(readings.channels), 1))
        for code, name in enumerate(readings.channels):
            if bounds := self.settings.bounds.get(name):
                table[code] = [
                    -math.inf if bounds.min is None else bounds.min,
                    math.inf if bounds.max is None else bounds.max,
                ]
        return table[readings.channel]

    def _to_utc(self, readings: Readings, chunk: Chunk, targets: Ints) -> None:
        zone = self.settings.timezone
        if zone.key == "UTC":
            return
        targets -= np.repeat(utc_offsets(readings.time[chunk.readings], zone), np.diff(chunk.starts))[:, None]
        # Days and months keep their place on the wall clock when it is put forward or back.
        if (daily := (chunk.work["cadence"] >= DAY) & (chunk.work["time"] % DAY == 0)).any():
            local = (
                targets[daily]
                + (chunk.work["time"] - np.repeat(readings.time[chunk.readings], np.diff(chunk.starts)))[daily, None]
            )
            targets[daily] = local - utc_offsets(targets[daily], zone)


def _chunks(starts: Ints) -> Iterator[slice]:
    """Runs of whole readings, of about equal size and not much over `_CHUNK` values."""
    readings, values = len(starts) - 1, int(starts[-1])
    parts = max(1, round(values / _CHUNK))
    edges = [0, *np.searchsorted(starts, np.arange(1, parts) * values // parts).tolist(), readings]
    return (slice(first, end) for first, end in zip(edges, edges[1:], strict=False) if first < end)


def _writable(column: NDArray) -> NDArray:
    """A read-only array, as data frames lend them, would make numba compile every loop again."""
    return column if column.flags.writeable and column.flags.c_contiguous else column.copy()


def _leader_keys(model: Model, channels: Sequence[str]) -> NDArray[np.uint64]:
    keys = np.zeros((len(channels), LEADERS * model.has_leaders), np.uint64)
    for code, name in enumerate(channels if model.has_leaders else ()):
        for place, leader in enumerate(model.channels.get(name, ())):
            keys[code, place] = channel_key(leader)
    return keys


def _width_weights(coverage: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The affine map from the network's log widths to those at `coverage`, followed by its widest.

    Above its narrower band the network's own tail is followed; below, the shape of a logistic distribution.
    """
    narrow, wide, wanted = (math.log(math.atanh(share)) for share in (*BAND_COVERAGES, coverage))
    toward_wide = max(0.0, (wanted - narrow) / (wide - narrow))
    weights = torch.tensor([[1 - toward_wide, 0], [toward_wide, 1]]).kron(torch.eye(2))
    return weights, torch.tensor([min(0.0, wanted - narrow)] * 2 + [0.0] * 2)
