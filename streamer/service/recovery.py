"""Brings a partition's state to its committed offset: from the checkpoint if there is one, else from the topic."""

import asyncio
import itertools
import time
from collections.abc import Sequence

import numpy as np
import structlog
from aiokafka import TopicPartition

from streamer.forecasting.model import Model
from streamer.monitoring import metrics
from streamer.service.faults import without_effect
from streamer.service.inbox import in_steps
from streamer.service.intake import Intake
from streamer.service.resumption import Resumption, resume
from streamer.service.shared import Shared
from streamer.service.state import State
from streamer.storage.checkpoints import Checkpoint, Header, Overwritten, rows_in_a_chunk
from streamer.storage.history import open_log
from streamer.storage.offsets import Mark, Position, new_lineage
from streamer.storage.outlet import NotCarriedOut, Outlet
from streamer.storage.redis import REDIS_ERRORS, describe_redis

_MARKERS_IN_A_ROW = 16  # of transactions, which may follow a partition's last record
_PROGRESS_SECONDS = 5


class _NoRedis(Exception):
    """Set apart from Kafka's errors, with which Redis' share OSError."""


class Recovery:
    def __init__(self, shared: Shared, partition: TopicPartition, outlet: Outlet) -> None:
        self.checkpoint = Checkpoint(shared.redis, shared.settings.kafka.group, partition)
        self.progress = 0.0
        self._shared, self._partition, self._outlet = shared, partition, outlet
        self._settings = shared.settings
        self._log = structlog.get_logger().bind(topic=partition.topic, partition=partition.partition)

    async def run(self, committed: Position | None) -> State:
        started, self._committed = time.monotonic(), committed
        async with open_log(self._settings.kafka) as self._history:
            self._span = (await self._history.spans([self._partition]))[self._partition]
            state = await self._from_checkpoint_or_topic()
        depths = state.engine.depths()
        self._log.info(
            "Serving a partition",
            offset=state.position,
            streams=state.engine.stream_count,
            median_depth=int(np.median(depths)) if len(depths) else 0,
            warm_series=f"{state.engine.warm_count()}/{len(depths)}",
            seconds=round(time.monotonic() - started, 2),
        )
        return state

    async def _from_checkpoint_or_topic(self) -> State:
        deadline = time.monotonic() + self._settings.state.redis_wait
        while time.monotonic() < deadline:
            try:
                header = await self._read_header()
                plan = await resume(self._shared, self._history, self._partition, self._span, self._committed, header)
                return await (self._restore(header, plan) if header and plan.mark else self._prime(plan.offset))
            except Overwritten:
                deadline = time.monotonic() + self._settings.state.redis_wait
            except _NoRedis as error:
                redis = describe_redis(self._settings.redis)
                self._log.warning("Waiting for Redis", redis=redis, cause=str(error.__cause__))
            await asyncio.sleep(0.25)
        self._log.error("Redis is still down: rebuilding the state from the topic")
        self.checkpoint.distrust()
        plan = await resume(self._shared, self._history, self._partition, self._span, self._committed, None)
        return await self._prime(plan.offset, with_redis=False)

    async def _read_header(self) -> Header | None:
        try:
            await self._shared.models.refresh()
            return await self.checkpoint.header()
        except REDIS_ERRORS as error:
            raise _NoRedis from error

    async def _restore(self, header: Header, plan: Resumption) -> State:
        assert plan.mark
        state = self._new_state(plan.mark)
        try:
            damaged = await self._load(state)
            since = self._tail(header.offset).start if damaged else header.offset
            models = [(at, await self._shared.models.earlier(name)) for at, name in _since(plan.mark.models, since)]
        except REDIS_ERRORS as error:
            raise _NoRedis from error
        await self._commit(plan.offset, plan.mark)
        if damaged:
            await self._rebuild(state, damaged, models, range(since, header.offset))
        state.engine.clock, state.last_record = header.clock, header.last_record
        if header.offset < self._span.start < plan.offset:
            self._log.warning("Some records after the checkpoint have aged out, and its streams will lack them")
        self._log.info("Restored a checkpoint", streams=state.engine.stream_count, replay=plan.offset - header.offset)
        await self._replay(state, models, range(header.offset, plan.offset))
        metrics.RECOVERIES.labels("checkpoint").inc()
        return state

    async def _load(self, state: State) -> set[str]:
        """Returns the streams whose rows are damaged."""
        damaged: set[str] = set()
        async for rows in self.checkpoint.rows():
            async with self._shared.turns.take():
                damaged.update(state.engine.load(list(rows), list(rows.values())))
        await self.checkpoint.ensure_unchanged()
        return damaged

    async def _rebuild(self, state: State, damaged: set[str], models: list[tuple[int, Model]], offsets: range) -> None:
        """Prime the damaged streams alone, in an engine apart, up to the checkpoint's offset."""
        self._log.warning("Rebuilding streams whose rows are damaged from the topic", streams=len(damaged))
        metrics.DAMAGED_ROWS.inc(len(damaged))
        apart = self._new_state(state.mark)
        await self._replay(apart, models, offsets, only=damaged)
        streams, count = iter(damaged), rows_in_a_chunk({})
        while names := list(itertools.islice(streams, count)):
            async with self._shared.turns.take():
                rows = {name: row for name, row in zip(names, apart.engine.dump(names), strict=True) if row}
                state.engine.load(list(rows), list(rows.values()))
            count = rows_in_a_chunk(rows)
        state.unsaved |= damaged

    async def _prime(self, offset: int, with_redis: bool = True) -> State:
        """Start a lineage with an empty checkpoint where the history starts. A crash then replays the same history."""
        tail, model = self._tail(offset), self._shared.models.serving
        state = self._new_state(Mark(new_lineage(), ((tail.start, model.id),)))
        state.position = tail.start
        async for records in self._history.read(self._partition, tail[-_MARKERS_IN_A_ROW:]):
            state.last_record = records[-1].offset, records[-1].timestamp
        await self._commit(offset, state.mark)
        try:
            if with_redis:
                await self.checkpoint.write({}, state.header(), wipe=True)
        except (*REDIS_ERRORS, Overwritten):
            self.checkpoint.distrust()
        self._log.info("No checkpoint to restore: priming from the topic", records=len(tail))
        await self._replay(state, [(tail.start, model)], tail)
        metrics.RECOVERIES.labels("topic").inc()
        return state

    async def _replay(
        self, state: State, models: Sequence[tuple[int, Model]], offsets: range, only: set[str] | None = None
    ) -> None:
        """Each stretch under the model that served it."""
        intake, said = Intake(self._settings, self._partition.topic), time.monotonic()
        edges = [offsets.start, *(min(max(at, offsets.start), offsets.stop) for at, _ in models[1:]), offsets.stop]
        for (_, model), stretch in zip(models, map(range, edges, edges[1:]), strict=True):
            state.use(model)
            async for records in self._history.read(self._partition, stretch):
                for step in in_steps(records):
                    batch = await intake.read_in_turn(step, self._shared.turns)
                    async with self._shared.turns.take():
                        state.replay(batch if only is None else batch.of_streams(only))
                self.progress = (state.position - offsets.start) / len(offsets)
                if time.monotonic() - said > _PROGRESS_SECONDS:
                    said = time.monotonic()
                    self._log.info("Priming", done=f"{self.progress:.0%}", streams=state.engine.stream_count)
        state.position = offsets.stop

    async def _commit(self, offset: int, mark: Mark) -> None:
        """Before anything is written to Redis, so that a worker that has been fenced stops here."""
        await self._outlet.commit([], {self._partition: Position(offset, mark)})
        try:
            await self._outlet.confirm()
        except NotCarriedOut:
            if self._committed and self._committed.begun:
                raise
            raise without_effect() from None

    def _new_state(self, mark: Mark) -> State:
        shared = self._shared
        return State(self._settings, self._partition, mark, shared.models.serving, shared.history_files)

    def _tail(self, end: int) -> range:
        share = self._settings.state.prime_records // self._shared.topology.count(self._partition.topic)
        return range(min(end, max(self._span.start, end - share)), end)


def _since(models: Sequence[tuple[int, str]], offset: int) -> Sequence[tuple[int, str]]:
    """The model that served `offset`, and those after it."""
    return models[max(0, sum(at <= offset for at, _ in models) - 1) :]
