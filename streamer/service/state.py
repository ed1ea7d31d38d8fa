"""One partition's state, and how far it has got. There is no I/O here."""

import time

from aiokafka import TopicPartition

from streamer.forecasting.columns import Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.service.history_files import HistoryFiles
from streamer.service.intake import Batch
from streamer.settings import Settings
from streamer.storage.checkpoints import Header
from streamer.storage.consumer import Record
from streamer.storage.offsets import Mark

_MODELS_IN_A_MARK = 32  # Brokers take 4,096 bytes of metadata by default.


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
        self._files = files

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

    def replay(self, batch: Batch) -> None:
        """Take in a batch that needs no answer. Streams pass over what they already hold."""
        self.meet(readings := batch.on_topic(), slice(None))
        self.engine.prime(readings)
        self.advance_past(batch.fetched[-1])

    def meet(self, readings: Readings, own: slice) -> None:
        """Give the streams that are new among its `own` readings their rows from the history files."""
        if self._files and (earlier := self._files.before(Readings.concatenate([readings[own]]), self.engine)):
            self.engine.prime(earlier)

    def advance_past(self, record: Record) -> None:
        self.last_record, self.position = (record.offset, record.timestamp), record.offset + 1

    def header(self) -> Header:
        engine, lineage = self.engine, self.mark.lineage
        now = time.time()
        return Header(lineage, self.position, engine.clock, self.last_record, engine.model.id, engine.stream_count, now)
