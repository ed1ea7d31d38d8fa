"""Serves one partition, from a recovery until the first doubt.

Records pass from the inbox through the engine into a commit. The engine may run ahead of the commits, so the state is
trustworthy only while every commit succeeds.
"""

import asyncio
import time
from typing import NoReturn

from streamer.service.answering import Answer
from streamer.service.commits import TrailingOffsets, Transactions
from streamer.service.inbox import Inbox
from streamer.service.membership import Membership
from streamer.service.rounds import Rounds
from streamer.service.shared import Shared
from streamer.service.state import State
from streamer.service.tasks import first_of, until
from streamer.storage.consumer import Record
from streamer.storage.outlet import Outlet

_OUTBOX_BYTES_A_WORKER = 32 << 20
_OUTBOX_BYTES_A_PARTITION = 8 << 20
_QUIET_SECONDS = 1.5


class Flow:
    def __init__(self, shared: Shared, membership: Membership, rounds: Rounds, outlet: Outlet, state: State) -> None:
        self._shared, self._membership, self._rounds, self._partition = shared, membership, rounds, state.partition
        self._wake_engine = asyncio.Event()
        self._inbox = Inbox(state.position, self._wake_engine.set)
        self._in_round, self._answered_at = 0, time.monotonic()
        self.state = state
        delivery = Transactions if outlet.transactional else TrailingOffsets
        self.commits = delivery(shared, outlet, state, self._inbox, self._wake_engine.set)

    async def run(self) -> None:
        """Ends only by raising."""
        await first_of(self._receive(), self._compute(), self.commits.run())

    async def drain(self) -> None:
        """Wait until all that has been fetched is committed."""
        await self.commits.reach(self._inbox.position)

    @property
    def quiet(self) -> bool:
        """Nothing has been answered for a while, and nothing waits to be."""
        return not self._inbox and time.monotonic() > self._answered_at + _QUIET_SECONDS

    async def lag(self) -> int | None:
        return await self._membership.lag(self._partition, self.commits.offset)

    def take(self) -> list[Record]:
        self._in_round = len(records := self._inbox.take(max(1, self.commits.allowance.left)))
        return records

    def put(self, answer: Answer) -> None:
        self.commits.put(answer, self._in_round)
        self._answered_at = time.monotonic()

    async def _receive(self) -> NoReturn:
        while True:
            await self._membership.feed(self._partition, self._inbox)
            await self.commits.verify()

    async def _compute(self) -> NoReturn:
        while True:
            await until(self._should_compute, self._wake_engine)
            await self._shared.topology.ensure_judged(self._partition.topic)
            # A topic can be deleted and refilled while nobody looks. The only trace is that its offsets are gone.
            if time.monotonic() > self.commits.committed_at + _QUIET_SECONDS:
                await self.commits.verify()
            await self._rounds.serve(self)

    def _should_compute(self) -> bool:
        """A little waits until it can be committed at once, since a batch has a price. A backlog runs ahead."""
        if not self._inbox or not self.commits.allowance.left:
            return False
        if not self._inbox.holds_a_step:
            return self.commits.idle
        room = min(_OUTBOX_BYTES_A_PARTITION, _OUTBOX_BYTES_A_WORKER // self._shared.partition_count)
        return self.commits.waiting_bytes < room
