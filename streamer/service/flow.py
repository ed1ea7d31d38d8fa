"""Serves one partition, from a recovery until the first doubt.

Records pass from the inbox through the engine to the outbox, and from there into a commit. The engine may run ahead
of the commits, so the state is trustworthy only while every commit succeeds.
"""

import asyncio
import time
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
from streamer.service.membership import Membership
from streamer.service.rounds import Rounds
from streamer.service.shared import Shared
from streamer.service.state import State
from streamer.service.tasks import first_of, until
from streamer.storage.consumer import Record
from streamer.storage.offsets import Position
from streamer.storage.outlet import Outlet

_OUTBOX_BYTES_A_WORKER = 32 << 20
_OUTBOX_BYTES_A_PARTITION = 8 << 20
_PLAIN_COMMIT_SECONDS = 0.5
_QUIET_SECONDS = 1.5
_COMMIT_SECONDS = metrics.STEP_SECONDS.labels("commit")


class Flow:
    def __init__(self, shared: Shared, membership: Membership, rounds: Rounds, outlet: Outlet, state: State) -> None:
        self.state = state
        self.committed = state.position
        self._shared, self._membership, self._rounds, self._outlet = shared, membership, rounds, outlet
        self._kafka, self._partition = shared.settings.kafka, state.partition
        self._wake_engine, self._wake_writer, self._wake_trailer = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._inbox = Inbox(state.position, self._wake_engine.set)
        self._outbox: list[Answer] = []
        self._allowance = Allowance(self._kafka.commit_timeout)
        self._writing = self._over = False
        self._commit_ended = asyncio.Event()
        self._in_round = 0
        self._commits_begun = self._commits_confirmed = self._commits_wanted = self._position_wanted = 0
        self._written = Position(state.position, state.mark)
        self._answered_at = self._committed_at = time.monotonic()

    async def run(self) -> None:
        """Ends only by raising."""
        try:
            commits = [self._transact()] if self._outlet.transactional else [self._send(), self._trail()]
            await first_of(self._receive(), self._compute(), *commits)
        finally:
            self._over = True
            self._commit_ended.set()

    async def reach(self, position: int) -> None:
        """Wait until everything before `position` is committed."""
        self._position_wanted = max(self._position_wanted, position)
        await self._commit_until(lambda: self.committed >= position)

    async def confirm(self) -> None:
        """Wait for a commit that begins after this call. Only the partition's rightful owner gets one."""
        self._commits_wanted = wanted = self._commits_begun + 1
        await self._commit_until(lambda: self._commits_confirmed >= wanted)

    async def drain(self) -> None:
        """Wait until all that has been fetched is committed."""
        await self.reach(self._inbox.position)

    @property
    def quiet(self) -> bool:
        """Nothing has been answered for a while, and nothing waits to be."""
        return not self._inbox and time.monotonic() > self._answered_at + _QUIET_SECONDS

    async def lag(self) -> int | None:
        return await self._membership.lag(self._partition, self.committed)

    def take(self) -> list[Record]:
        self._in_round = len(records := self._inbox.take(max(1, self._allowance.left)))
        return records

    def put(self, answer: Answer) -> None:
        self._outbox.append(answer)
        self._answered_at = time.monotonic()
        self._allowance.spend(self._in_round)
        self._wake_writer.set()

    async def _commit_until(self, condition: Callable[[], bool]) -> None:
        self._wake_writer.set()
        self._wake_trailer.set()
        await until(lambda: condition() or self._over, self._commit_ended)
        if not condition():
            raise InDoubt("the flow has ended")

    async def _receive(self) -> NoReturn:
        while True:
            await self._membership.feed(self._partition, self._inbox)
            await self._verify_offset()

    async def _verify_offset(self) -> None:
        """Keep the state only if nobody has served the partition, reset its offset or recreated its topic."""
        stored = (await self._shared.offsets.read([self._partition])).get(self._partition)
        ours = stored and stored.mark and stored.mark.lineage == self.state.mark.lineage
        if not (stored and ours and stored.offset <= self.state.position):
            raise InDoubt("its committed offset was changed from outside")

    async def _compute(self) -> NoReturn:
        while True:
            await until(self._should_compute, self._wake_engine)
            await self._shared.topology.ensure_judged(self._partition.topic)
            # A topic can be deleted and refilled while nobody looks. The only trace is that its offsets are gone.
            if time.monotonic() > self._committed_at + _QUIET_SECONDS:
                await self._verify_offset()
            await self._rounds.serve(self)

    def _should_compute(self) -> bool:
        """A little waits until it can be committed at once, since a batch has a price. A backlog runs ahead."""
        if not self._inbox or not self._allowance.left:
            return False
        if not self._inbox.holds_a_step:
            return not (self._outbox or self._writing)
        room = min(_OUTBOX_BYTES_A_PARTITION, _OUTBOX_BYTES_A_WORKER // self._shared.partition_count)
        return sum(answer.size for answer in self._outbox) < room

    async def _transact(self) -> NoReturn:
        while True:
            await until(lambda: bool(self._outbox) or self._owes_a_commit, self._wake_writer)
            started, self._writing = time.monotonic(), True
            self._commits_begun += 1
            await self._write_outbox()
            await self._outlet.confirm()
            self._note_commit(self._written)
            if self._outlet.worn_out:
                await self._outlet.renew()
                await self._verify_offset()
            await self._await_tick_after(started)
            self._writing = False
            self._wake_engine.set()

    async def _send(self) -> NoReturn:
        while True:
            await until(lambda: bool(self._outbox), self._wake_writer)
            self._writing = True
            await self._write_outbox()
            self._writing = False
            self._wake_engine.set()
            self._wake_trailer.set()

    async def _write_outbox(self) -> None:
        started, records = time.monotonic(), self._allowance.begin_commit()
        answers, self._outbox = self._outbox, []
        self._wake_engine.set()
        position = Position(self.state.position, self.state.mark)
        parcels = [parcel for answer in answers for parcel in answer.parcels]
        await self._outlet.commit(parcels, {self._partition: position} if self._outlet.transactional else {})
        self._written = position
        for answer in answers:
            self._shared.recorder.record(answer.record_times, answer.duplicates)
            self._shared.recorder.record_dead_letters(refusal.reason for refusal in answer.refusals)
        _COMMIT_SECONDS.observe(seconds := time.monotonic() - started)
        self._allowance.end_commit(records, seconds)
        self._wake_engine.set()  # The allowance may have grown.

    async def _await_tick_after(self, moment: float) -> None:
        """All partitions keep to the same ticks, so that they share the engine's rounds."""
        tick = (moment // self._kafka.commit_interval + 1) * self._kafka.commit_interval
        if self._inbox and 0 < tick - time.monotonic() < self._kafka.commit_timeout / 10:
            await self._outlet.begin([TopicPartition(self._kafka.output_topic, self._partition.partition)])
        await asyncio.sleep(tick - time.monotonic())

    async def _trail(self) -> NoReturn:
        """Without transactions the offset follows the output, which never waits for it."""
        while True:
            await until(lambda: self.committed < self._written.offset or self._owes_a_commit, self._wake_trailer)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._committed_at + _PLAIN_COMMIT_SECONDS - time.monotonic()):
                    await until(lambda: self._offset_awaited or self._owes_a_commit, self._wake_trailer)
            position = self._written
            self._commits_begun += 1
            try:
                await self._outlet.commit([], {self._partition: position})
            except (CommitFailedError, IllegalStateError):
                # A rebalance refused it, and may leave the partition here.
                await asyncio.sleep(0.1)
            else:
                self._note_commit(position)

    @property
    def _offset_awaited(self) -> bool:
        return self.committed < min(self._position_wanted, self._written.offset)

    @property
    def _owes_a_commit(self) -> bool:
        return self._commits_confirmed < self._commits_wanted

    def _note_commit(self, position: Position) -> None:
        self.committed, self._commits_confirmed = position.offset, self._commits_begun
        self._committed_at = time.monotonic()
        self._commit_ended.set()
