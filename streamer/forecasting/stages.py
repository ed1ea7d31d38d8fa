"""Takes a batch through the engine's stages: admission, features, the network and the bands.

A batch may span several tables, each with a run of its readings. The loops go table by table and the network takes
all at once, since for a small batch its calls cost far more than its arithmetic.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from streamer.forecasting import admission, bands, features, recurrence, sequences
from streamer.forecasting.calendar import keep_midnight
from streamer.forecasting.channels import look_up
from streamer.forecasting.columns import Forecasts, Ints, Outcome, Readings
from streamer.forecasting.features import Features
from streamer.forecasting.model import Model
from streamer.forecasting.state import LAGS, WORK, Record
from streamer.forecasting.table import Share, Table
from streamer.settings.learning import ForecastSettings
from streamer.settings.limits import LimitSettings

_CHUNK = 3072  # values: enough to spread the cost of a call, few enough that the loops hand them on in cache

Runs = Sequence[tuple[Table, int, int]]
"""Distinct tables, each with its first reading and the end of its readings. Together they cover a batch, in order."""


class Chunk(NamedTuple):
    """Some readings of a batch, admitted and learned, and ready for the network."""

    readings: slice
    values: slice
    starts: Ints
    work: Record
    shares: list[Share]
    plan: sequences.Plan
    features: Features


class Stages:
    def __init__(self, model: Model, settings: ForecastSettings, limits: LimitSettings) -> None:
        self.model, self._settings = model, settings
        self._limits = admission.Limits(
            limits.channels, limits.series, int(1000 * limits.idle), int(1000 * limits.idle_after_one)
        )
        self._aim = bands.Aim.at(settings.coverage)
        self._channels = look_up((), model, {})
        self._scratch = np.empty((2, LAGS), np.float32)

    @torch.inference_mode()
    def forecast(self, readings: Readings, runs: Runs) -> Forecasts:
        n, m, steps = len(readings), len(readings.value), range(1, self._settings.horizon + 1)
        outcome = np.empty(n, np.uint8)
        out = bands.Answers.empty(n, m, len(steps))
        for chunk in self.learn(readings, runs, steps, outcome):
            own = out.part(chunk.readings, chunk.values)
            given = chunk.starts, chunk.work, self._guess(chunk, steps), self._aim, self._channels.bounds
            for share in chunk.shares:
                bands.answer(share.table.series, share.first, share.end, *given, chunk.values.start, own)
            keep_midnight(own.targets, chunk.work, self._settings.timezone)
        return Forecasts(readings, self.model.id, outcome, *out)

    def learn(
        self, readings: Readings, runs: Runs, steps: Sequence[int], outcome: NDArray[np.uint8]
    ) -> Iterator[Chunk]:
        """The part of `forecast` that comes before the network. Fills `outcome` (n)."""
        if self._channels.model is not self.model or self._channels.names != tuple(readings.channels):
            self._channels = look_up(tuple(readings.channels), self.model, self._settings.bounds)
        names = list(map(readings.streams.__getitem__, readings.stream.tolist()))
        slots = itertools.chain.from_iterable(table.locate(names[first:end]) for table, first, end in runs)
        arrivals = admission.Arrivals.of(readings, np.fromiter(slots, np.int64, len(names)), self._settings.timezone)
        ahead, places, leaders = np.array(steps), self._channels.places, self._channels.leaders
        for part in _chunks(readings.starts):
            batch, values = arrivals.part(part)
            work = np.zeros(len(batch.value), WORK)
            shares = list(_shares(runs, part, batch.starts))
            self._admit(batch, shares, work, outcome[part])
            recurrence.reprime(shares, self.model, work)
            plan = sequences.plan(shares, work)
            out = Features.empty(plan.rows, len(steps), leaders.shape[1])
            for table, first, end, _ in shares:
                starts = batch.starts[first : end + 1]
                features.compute(table.series, starts, work, places, leaders, ahead, out, self._scratch)
            yield Chunk(part, values, batch.starts, work, shares, plan, out)
        if outcome.max(initial=0) >= Outcome.EMPTY:
            for table, first, end in runs:
                table.remove_empty(arrivals.slot[first:end][outcome[first:end] >= Outcome.EMPTY])

    def _admit(self, batch: admission.Arrivals, shares: list[Share], work: Record, outcome: NDArray[np.uint8]) -> None:
        naming = admission.Naming(self._channels.keys, self._channels.labels)
        for table, done, end, _ in shares:
            while (done := admission.admit(batch, naming, table.arrays, self._limits, work, outcome, done, end)) < end:
                table.reserve(int(batch.starts[done + 1] - batch.starts[done]))

    def _guess(self, chunk: Chunk, steps: range) -> bands.Guesses:
        plan, given = chunk.plan, chunk.features
        if not plan.rows:
            return bands.Guesses(np.empty((0, 0), np.float32), given.candidates, given.candidates)
        memory = recurrence.advance(plan.lanes, self.model, plan.blocks, given.inputs)
        change, widths = self.model.network(memory, *map(torch.from_numpy, given), steps)
        return bands.Guesses(change.numpy(), np.ascontiguousarray(widths.numpy()), given.candidates)


def _chunks(starts: Ints) -> Iterator[slice]:
    """Runs of whole readings, of about equal size and not much over `_CHUNK` values."""
    values = int(starts[-1])
    parts = round(values / _CHUNK)
    inner = np.searchsorted(starts, np.arange(1, parts) * values // parts).tolist() if parts > 1 else []
    return (slice(*edges) for edges in itertools.pairwise([0, *inner, len(starts) - 1]) if edges[0] < edges[1])


def _shares(runs: Runs, chunk: slice, starts: Ints) -> Iterator[Share]:
    for table, start, stop in runs:
        first, end = max(start, chunk.start) - chunk.start, min(stop, chunk.stop) - chunk.start
        if first < end:
            yield Share(table, first, end, slice(starts[first], starts[end]))
