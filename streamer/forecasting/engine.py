"""The engine. Serving, priming, recovery, file runs, backtests and training all go through it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from streamer.forecasting import admission, bands, features, recurrence, rows, sequences
from streamer.forecasting.calendar import keep_midnight
from streamer.forecasting.channels import look_up
from streamer.forecasting.columns import Forecasts, Ints, Outcome, Readings
from streamer.forecasting.features import Features
from streamer.forecasting.model import Model
from streamer.forecasting.state import LAGS, NONE, PARTITION, WARM_AFTER, WORK, Record
from streamer.forecasting.table import Table
from streamer.settings.learning import ForecastSettings
from streamer.settings.limits import LimitSettings

_CHUNK = 3072  # values: enough to spread the cost of a call, few enough that the loops hand them on in cache
_PRIMED_AT_ONCE = 65536
_MOST_EXPIRED_A_CALL = 5000


class Chunk(NamedTuple):
    """Some readings of a batch, admitted and learned, and ready for the network."""

    readings: slice
    values: slice
    starts: Ints
    work: Record
    plan: sequences.Plan
    features: Features


class Engine:
    """The state of a set of streams, such as one partition's. Not thread-safe."""

    def __init__(self, model: Model, settings: ForecastSettings | None = None, limits: LimitSettings | None = None):
        limits = limits or LimitSettings()
        self.settings = settings or ForecastSettings()
        self._limits = admission.Limits(
            limits.channels, limits.series, int(1000 * limits.idle), int(1000 * limits.idle_after_one)
        )
        self._aim = bands.Aim.at(self.settings.coverage)
        self._table = Table()
        self._expired: set[str] = set()
        self._channels = look_up((), model, {})
        self._scratch = np.empty((2, LAGS), np.float32)
        self.use(model)

    def use(self, model: Model) -> None:
        """Serve with `model` from now on. Each series is re-primed when its next value comes."""
        self.model = model
        self._table.widen(math.prod(model.network.state_shape))

    @torch.inference_mode()
    def forecast(self, readings: Readings) -> Forecasts:
        n, m, steps = len(readings), len(readings.value), range(1, self.settings.horizon + 1)
        outcome = np.empty(n, np.uint8)
        out = bands.Answers.empty(n, m, len(steps))
        for chunk in self.learn(readings, steps, outcome):
            own = out.part(chunk.readings, chunk.values)
            guesses, bounds, first = self._guess(chunk, steps), self._channels.bounds, chunk.values.start
            bands.answer(self._table.series, chunk.starts, chunk.work, guesses, self._aim, bounds, first, own)
            keep_midnight(own.targets, chunk.work, self.settings.timezone)
        return Forecasts(readings, self.model.id, outcome, *out)

    def prime(self, readings: Readings) -> None:
        """Reach the state that `forecast` would, without holding all the output."""
        for first in range(0, len(readings), _PRIMED_AT_ONCE):
            self.forecast(readings[first : first + _PRIMED_AT_ONCE] if len(readings) > _PRIMED_AT_ONCE else readings)

    def learn(self, readings: Readings, steps: Sequence[int], outcome: NDArray[np.uint8]) -> Iterator[Chunk]:
        """The part of `forecast` that comes before the network, which training reads. Fills `outcome` (n)."""
        table, names = self._table, tuple(readings.channels)
        if self._channels.model is not self.model or self._channels.names != names:
            self._channels = look_up(names, self.model, self.settings.bounds)
        channels, ahead = self._channels, np.array(steps)
        arrivals = admission.Arrivals.of(readings, table.locate(readings), self.settings.timezone)
        for part in _chunks(readings.starts):
            batch, values = arrivals.part(part)
            work = self._admit(batch, outcome[part])
            recurrence.reprime(table, self.model, work)
            plan = sequences.plan(table.series, work)
            out = Features.empty(plan.rows, len(steps), channels.leaders.shape[1])
            features.compute(
                table.arrays, batch.starts, work, channels.places, channels.leaders, ahead, out, self._scratch
            )
            yield Chunk(part, values, batch.starts, work, plan, out)
        if outcome.max(initial=0) >= Outcome.EMPTY:
            self._expired.update(table.remove_empty(arrivals.slot[outcome >= Outcome.EMPTY]))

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

    def _admit(self, batch: admission.Arrivals, outcome: NDArray[np.uint8]) -> Record:
        work, done = np.zeros(len(batch.value), WORK), 0
        naming, tables = admission.Naming(self._channels.keys, self._channels.labels), self._table.arrays
        while (done := admission.admit(batch, naming, tables, self._limits, work, outcome, done)) < len(outcome):
            self._table.reserve(int(batch.starts[done + 1] - batch.starts[done]))
        return work

    def _guess(self, chunk: Chunk, steps: range) -> bands.Guesses:
        plan, given = chunk.plan, chunk.features
        if not plan.rows:
            return bands.Guesses(np.empty((0, 0), np.float32), given.candidates, given.candidates)
        memory = recurrence.advance(self._table, self.model, plan.series, plan.blocks, given.inputs)
        change, widths = self.model.network(memory, *map(torch.from_numpy, given), steps)
        return bands.Guesses(change.numpy(), np.ascontiguousarray(widths.numpy()), given.candidates)


def _chunks(starts: Ints) -> Iterator[slice]:
    """Runs of whole readings, of about equal size and not much over `_CHUNK` values."""
    values = int(starts[-1])
    parts = round(values / _CHUNK)
    inner = np.searchsorted(starts, np.arange(1, parts) * values // parts).tolist() if parts > 1 else []
    return (slice(*edges) for edges in itertools.pairwise([0, *inner, len(starts) - 1]) if edges[0] < edges[1])
