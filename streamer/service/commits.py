"""Takes a partition's answers to Kafka, and knows how far they are committed. There is a class for each delivery."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from streamer.monitoring import metrics
from streamer.service.allowance import Allowance
from streamer.service.answering import Answer
from streamer.service.faults import InDoubt
from streamer.service.inbox import Inbox
from streamer.service.shared import Shared
from streamer.service.state import State
from streamer.service.tasks import first_of, until
from streamer.storage.offsets import Position
from streamer.storage.outlet import Outlet

_TRAILING_SECONDS = 0.5
_COMMIT_SECONDS = metrics.STEP_SECONDS.labels("commit")


class Commits(ABC):
    """`made_room` is called whenever more answers may have become welcome."""

    def __init__(
        self, shared: Shared, outlet: Outlet, state: State, inbox: Inbox, made_room: Callable[[], None]
    ) -> None:
        self.offset, self.committed_at = state.position, time.monotonic()
        self.allowance = Allowance(shared.settings.kafka.commit_timeout)
        self._shared, self._outlet, self._state, self._inbox, self._made_room = shared, outlet, state, inbox, made_room
        self._kafka, self._partition = shared.settings.kafka, state.partition
        self._outbox: list[Answer] = []
        self._written = Position(state.position, state.mark)
        self._writing = self._over = False
        self._begun = self._confirmed = self._wanted = self._offset_wanted = 0
        self._wake_writer, self._urged, self._ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @property
    def idle(self) -> bool:
        """An answer would be written at once."""
        return not (self._outbox or self._writing)

    @property
    def waiting_bytes(self) -> int:
        return sum(answer.size for answer in self._outbox)

    def put(self, answer: Answer, records: int) -> None:
        self._outbox.append(answer)
        self.allowance.spend(records)
        self._wake_writer.set()

    async def run(self) -> None:
        """Ends only by raising."""
        try:
            await self._run()
        finally:
            self._over = True
            self._ended.set()

    async def reach(self, offset: int) -> None:
        """Wait until everything before `offset` is committed."""
        self._offset_wanted = max(self._offset_wanted, offset)
        await self._commit_until(lambda: self.offset >= offset)

    async def confirm(self) -> None:
        """Wait for a commit that begins after this call. Only the partition's rightful owner gets one."""
        self._wanted = wanted = self._begun + 1
        await self._commit_until(lambda: self._confirmed >= wanted)

    async def verify(self) -> None:
        """Keep the state only if nobody has served the partition, reset its offset or recreated its topic."""
        stored = (await self._shared.offsets.read([self._partition])).get(self._partition)
        ours = stored and stored.mark and stored.mark.lineage == self._state.mark.lineage
        if not (stored and ours and stored.offset <= self._state.position):
            raise InDoubt("its committed offset was changed from outside")

    @abstractmethod
    async def _run(self) -> None: ...

    @property
    def _owes_a_commit(self) -> bool:
        return self._confirmed < self._wanted

    async def _commit_until(self, condition: Callable[[], bool]) -> None:
        self._wake_writer.set()
        self._urged.set()
        await until(lambda: condition() or self._over, self._ended)
        if not condition():
            raise InDoubt("the flow has ended")

    async def _write_outbox(self) -> None:
        started, records = time.monotonic(), self.allowance.begin_commit()
        answers, self._outbox = self._outbox, []
        self._made_room()
        position = Position(self._state.position, self._state.mark)
        parcels = [parcel for answer in answers for parcel in answer.parcels]
        await self._outlet.commit(parcels, {self._partition: position} if self._outlet.transactional else {})
        self._written = position
        for answer in answers:
            self._shared.recorder.record(answer.record_times, answer.duplicates)
            if answer.refusals:
                self._shared.recorder.record_dead_letters(refusal.reason for refusal in answer.refusals)
        _COMMIT_SECONDS.observe(seconds := time.monotonic() - started)
        self.allowance.end_commit(records, seconds)
        self._made_room()

    def _note_commit(self, position: Position) -> None:
        self.offset, self._confirmed, self.committed_at = position.offset, self._begun, time.monotonic()
        self._ended.set()


class Transactions(Commits):
    """The output and its offset are committed together, once a tick at most."""

    async def _run(self) -> NoReturn:
        while True:
            await until(lambda: bool(self._outbox) or self._owes_a_commit, self._wake_writer)
            started, self._writing = time.monotonic(), True
            self._begun += 1
            await self._write_outbox()
            await self._outlet.confirm()
            self._note_commit(self._written)
            if self._outlet.worn_out:
                await self._outlet.renew()
                await self.verify()
            await self._await_tick_after(started)
            self._writing = False
            self._made_room()

    async def _await_tick_after(self, moment: float) -> None:
        """All partitions keep to the same ticks, so that they share the engine's rounds."""
        tick = (moment // self._kafka.commit_interval + 1) * self._kafka.commit_interval
        if self._inbox and 0 < tick - time.monotonic() < self._kafka.commit_timeout / 10:
            await self._outlet.begin([TopicPartition(self._kafka.output_topic, self._partition.partition)])
        await asyncio.sleep(tick - time.monotonic())


class TrailingOffsets(Commits):
    """The offset follows the output, which never waits for it."""

    async def _run(self) -> None:
        await first_of(self._send(), self._trail())

    async def _send(self) -> NoReturn:
        while True:
            await until(lambda: bool(self._outbox), self._wake_writer)
            self._writing, before = True, self._written.offset
            await self._write_outbox()
            self._writing = False
            if self.offset >= before or self._is_awaited:
                self._urged.set()

    async def _trail(self) -> NoReturn:
        while True:
            await until(lambda: self.offset < self._written.offset or self._owes_a_commit, self._urged)
            with suppress(TimeoutError):
                async with asyncio.timeout(self.committed_at + _TRAILING_SECONDS - time.monotonic()):
                    await until(lambda: self._is_awaited or self._owes_a_commit, self._urged)
            position = self._written
            self._begun += 1
            try:
                await self._outlet.commit([], {self._partition: position})
            except (CommitFailedError, IllegalStateError):
                # A rebalance refused it, and may leave the partition here.
                await asyncio.sleep(0.1)
            else:
                self._note_commit(position)

    @property
    def _is_awaited(self) -> bool:
        return self.offset < min(self._offset_wanted, self._written.offset)
