"""One partition's state, and all that changes it. There is no I/O here."""

import dataclasses
import time
from typing import NamedTuple

import numpy as np
from aiokafka import TopicPartition

from streamer.forecasting.columns import Forecasts, Outcome, Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.formats.encoder import encode_forecasts
from streamer.formats.refusals import Refusal, engine_refusals
from streamer.monitoring import metrics
from streamer.service.history_files import HistoryFiles
from streamer.service.intake import Batch, dead_letters
from streamer.settings import Settings
from streamer.storage.checkpoints import Header
from streamer.storage.offsets import Mark
from streamer.storage.outlet import Parcel

_MODELS_IN_A_MARK = 32  # Brokers take 4,096 bytes of metadata by default.
_RECORD_FRAMING = 256
_FORECAST_SECONDS, _ENCODE_SECONDS = map(metrics.STEP_SECONDS.labels, ("forecast", "encode"))
_OVERSIZED = (
    "too_large",
    "Its forecast is too large for a message. Lower forecast.horizon, or raise kafka.output_bytes.",
)


class Answer(NamedTuple):
    parcels: list[Parcel]
    size: int
    """About how many bytes they hold."""
    forecasts: Forecasts
    refusals: list[Refusal]


class State:
    def __init__(
        self, settings: Settings, partition: TopicPartition, mark: Mark, model: Model, files: HistoryFiles | None
    ) -> None:
        self.partition = partition
        self.engine = Engine(model, settings.forecast, settings.limits)
        self.mark = mark
        self.position = 0
        """Every record before this offset is in the state, and none after."""
        self.last_record: tuple[int, int] | None = None
        self.unsaved: set[str] = set()
        """Streams whose rows Redis lacks, beside those that the engine counts as changed."""
        self.models = {model.id: model}
        """Those that a replay from the stored checkpoint would need."""
        self._kafka, self._files = settings.kafka, files
        several = len(self._kafka.input_topic) > 1 or self._kafka.input_pattern
        self._named_topic = self._kafka.source(partition.topic) if several else None

    def use(self, model: Model) -> None:
        self.engine.use(model)
        self.models[model.id] = model

    def swap(self, model: Model) -> None:
        """Serve with `model` from here on, and note where, so that a replay does the same."""
        if model.id != self.mark.models[-1][1]:
            models = (*self.mark.models, (self.position, model.id))[-_MODELS_IN_A_MARK:]
            self.mark = Mark(self.mark.lineage, models)
        if model is not self.engine.model:
            self.use(model)

    def serve(self, batch: Batch) -> list[Answer]:
        """Take in a batch, and give the messages that answer it."""
        answers = []
        for history, run in batch.runs():
            if history:
                self.replay(run)
            else:
                answers.append(self._answer(run))
        return answers

    def replay(self, batch: Batch) -> None:
        """Take in a batch that needs no answer. Streams pass over what they already hold."""
        self._meet(batch.readings)
        self.engine.prime(batch.readings)
        self._pass(batch)

    def header(self) -> Header:
        engine, lineage = self.engine, self.mark.lineage
        now = time.time()
        return Header(lineage, self.position, engine.clock, self.last_record, engine.model.id, engine.stream_count, now)

    def _answer(self, batch: Batch) -> Answer:
        started = time.perf_counter()
        self._meet(batch.readings)
        forecasts = self.engine.forecast(batch.readings)
        self._pass(batch)
        forecasted = time.perf_counter()
        keys, values = encode_forecasts(*batch.located(forecasts, self.partition.partition), self._named_topic)
        refusals = batch.refusals + engine_refusals(forecasts)
        largest = max(map(len, values), default=0)
        # A key is shorter than its value, which holds it.
        if 2 * largest + _RECORD_FRAMING > self._kafka.output_bytes:
            keys, values, forecasts = self._refuse_oversized(keys, values, forecasts, refusals)
        parcels = [Parcel(self._kafka.output_topic, self.partition.partition, keys, values)] if values else []
        size = largest * len(values)
        if refusals:
            letters = dead_letters(batch.refused(refusals, self.partition.partition), self.partition, self._kafka)
            size += sum(_RECORD_FRAMING + len(value or b"") for value in letters.values)
            parcels.append(letters)
        _FORECAST_SECONDS.observe(forecasted - started)
        _ENCODE_SECONDS.observe(time.perf_counter() - forecasted)
        return Answer(parcels, size, forecasts, refusals)

    def _meet(self, readings: Readings) -> None:
        if self._files and (earlier := self._files.before(readings, self.engine)):
            self.engine.prime(earlier)

    def _pass(self, batch: Batch) -> None:
        self.last_record = batch.last_record
        self.position = self.last_record[0] + 1

    def _refuse_oversized(
        self, keys: list[bytes], values: list[bytes], forecasts: Forecasts, refusals: list[Refusal]
    ) -> tuple[list[bytes], list[bytes], Forecasts]:
        sizes = np.array(list(map(len, keys))) + list(map(len, values))
        fits = sizes + _RECORD_FRAMING <= self._kafka.output_bytes
        readings, outcome = forecasts.readings, forecasts.outcome.copy()
        refused = np.flatnonzero(outcome == Outcome.FORECAST)[~fits]
        refusals += [Refusal(int(readings.offset[at]), int(readings.index[at]), *_OVERSIZED) for at in refused]
        outcome[refused] = Outcome.TOO_MANY_CHANNELS
        kept = np.flatnonzero(fits).tolist()
        return [keys[at] for at in kept], [values[at] for at in kept], dataclasses.replace(forecasts, outcome=outcome)
