"""Keeps a partition's checkpoint up to date, beside its flow. Redis being down never stops forecasts."""

import asyncio
import itertools
import random
import time
from collections.abc import Iterator
from typing import NoReturn

import structlog

from streamer.monitoring import metrics
from streamer.service.flow import Flow
from streamer.service.shared import Shared
from streamer.storage.checkpoints import CHUNK_BYTES, Checkpoint, Header, Overwritten, rows_in_a_chunk, size_of
from streamer.storage.redis import REDIS_ERRORS

_SMALLEST_PIECE_BYTES = 192 << 10
_HELD_BYTES_A_WORKER = 32 << 20
_LONGEST_PAUSE = 0.2
_SHARE_PAUSED = 0.25  # after the dump and after the write
_BYTES_A_SECOND = 60e6  # of an engine's turn

log = structlog.get_logger()


class Checkpointer:
    def __init__(self, shared: Shared, flow: Flow, checkpoint: Checkpoint) -> None:
        self._shared, self._flow, self._checkpoint = shared, flow, checkpoint
        self._state, self._engine = flow.state, flow.state.engine
        self._lock = asyncio.Lock()
        self._held: set[str] = set()
        self._written, self._hurried = 0, False
        self._complete_at = time.monotonic()
        self._log = log.bind(topic=checkpoint.partition.topic, partition=checkpoint.partition.partition)

    @property
    def age(self) -> float:
        """How long ago the stored checkpoint was last known to hold everything; 0 while it still does."""
        behind = self._engine.changed_count or self._state.unsaved
        return time.monotonic() - self._complete_at if behind else 0

    async def run(self) -> NoReturn:
        settings = self._shared.settings.state
        # Partitions that were restored together do not all write at once.
        pause = settings.checkpoint_every * random.uniform(0.2, 1)
        while True:
            await asyncio.sleep(pause)
            started = time.monotonic()
            await self._save()
            pause = max(settings.checkpoint_every, started + self._seconds_for(self._written) - time.monotonic())

    async def save_now(self) -> None:
        self._hurried = True
        await self._save()

    async def _save(self) -> None:
        """Write what has changed. With nothing to write it still finds out whether Redis has lost the checkpoint."""
        async with self._lock:
            started, self._written = time.monotonic(), 0
            try:
                await self._free_expired()
                await self._hold_models()
                try:
                    await self._write_changes()
                except Overwritten:
                    await self._reclaim()
                    await self._write_changes()
            except (*REDIS_ERRORS, Overwritten) as error:
                metrics.CHECKPOINT_FAILURES.inc()
                self._log.warning("A checkpoint failed, and will be tried again", cause=repr(error))
                return
            self._complete_at = started
            metrics.CHECKPOINT_SECONDS.observe(time.monotonic() - started)
            if self._written:
                metrics.CHECKPOINT_SIZE.set(self._written)

    async def _free_expired(self) -> None:
        freed = 1
        while freed:
            async with self._shared.turns.take():
                metrics.STREAMS_EXPIRED.inc(freed := self._engine.expire())

    async def _hold_models(self) -> None:
        if (needed := dict(self._state.models)).keys() != self._held:
            holder = "{}:{}".format(*self._checkpoint.partition)
            await self._shared.models.registry.hold(holder, needed.values())
            self._held = set(needed)

    async def _write_changes(self) -> None:
        state = self._state
        header = state.header()
        state.unsaved.update(*self._engine.take_changes())
        streams = iter(list(state.unsaved))
        while pieces := await self._dump(streams):
            # Committed rows only: one that ran ahead would pass over readings that were never answered.
            await self._flow.commits.reach(state.position)
            while pieces:
                await self._checkpoint.write(rows := pieces.pop())
                state.unsaved.difference_update(rows)
                self._written += size_of(rows)
                await self._give_way(size_of(rows))
        # The header goes last, when every row has reached its offset.
        await self._flow.commits.reach(header.offset)
        await self._checkpoint.write({}, header)
        state.unsaved = set()  # An emptied set keeps its memory.
        self._forget_models_before(header)

    async def _dump(self, streams: Iterator[str]) -> list[dict[str, bytes | None]]:
        """The next few megabytes, in pieces that each take less time than the engine's turns do."""
        pieces: list[dict[str, bytes | None]] = []
        turns, room = self._shared.turns, min(CHUNK_BYTES, _HELD_BYTES_A_WORKER // self._shared.partition_count)
        while room > 0:
            most = min(room, max(_SMALLEST_PIECE_BYTES, int(turns.usual_seconds * _BYTES_A_SECOND)))
            if not (names := list(itertools.islice(streams, rows_in_a_chunk(pieces[-1] if pieces else {}, most)))):
                break
            async with turns.take():
                pieces.append(dict(zip(names, self._engine.dump(names), strict=True)))
            room -= max(size_of(pieces[-1]), most // 2)
            await self._give_way(size_of(pieces[-1]))
        return pieces

    async def _give_way(self, size: int) -> None:
        """While forecasts are flowing, spread the work out. In a burst it would double their latency."""
        idle = self._flow.quiet or self._hurried
        await asyncio.sleep(0 if idle else min(_SHARE_PAUSED * self._seconds_for(size), _LONGEST_PAUSE))

    def _seconds_for(self, size: int) -> float:
        """How long the partition's share of `state.checkpoint_rate` takes to pay for so many bytes."""
        return size * self._shared.partition_count / (1e6 * self._shared.settings.state.checkpoint_rate)

    async def _reclaim(self) -> None:
        """Make what Redis holds now safe to build on, and count every row as unsaved."""
        self._log.warning("Redis has lost or changed a checkpoint: writing it all again")
        self._engine.touch_all()
        self._held = set()
        stored, own = await self._checkpoint.header(), self._state.header()
        # A worker that has lost the partition stops here. If it loses it later, the fence just read stops its write.
        await self._flow.commits.confirm()
        if stored and stored.lineage == own.lineage:
            await self._checkpoint.write({}, own if own.offset < stored.offset else stored)
        else:
            await self._checkpoint.write({}, wipe=True)
        await self._hold_models()

    def _forget_models_before(self, header: Header) -> None:
        later = {model for offset, model in self._state.mark.models if offset >= header.offset}
        needed = {header.model, self._engine.model.id, *later}
        self._state.models = {name: model for name, model in self._state.models.items() if name in needed}
