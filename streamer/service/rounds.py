"""Runs the engine for a worker's partitions. Those that are ready together share one batch, and its fixed cost."""

import asyncio
import itertools
import time
from typing import NoReturn, Protocol

from streamer.monitoring import metrics
from streamer.service.answering import Answer, answer
from streamer.service.inbox import STEP_BYTES, weight_of
from streamer.service.intake import Intake
from streamer.service.shared import Shared
from streamer.service.state import State
from streamer.service.tasks import until
from streamer.storage.consumer import Record

_DECODE_SECONDS = metrics.STEP_SECONDS.labels("decode")


class Guest(Protocol):
    state: State

    def take(self) -> list[Record]:
        """The next records: at least one."""

    def put(self, answer: Answer) -> None:
        """Their answer. Nothing else runs between the change of the state and this call."""


class Rounds:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._intakes: dict[str, Intake] = {}
        self._waiting: dict[Guest, asyncio.Future[None]] = {}
        self._arrived = asyncio.Event()

    async def serve(self, guest: Guest) -> None:
        """Wait until `guest` has been in a round. First come, first served."""
        self._waiting[guest] = served = asyncio.get_running_loop().create_future()
        self._arrived.set()
        try:
            await served
        finally:
            self._waiting.pop(guest, None)

    async def run(self) -> NoReturn:
        while True:
            await until(lambda: bool(self._waiting), self._arrived)
            async with self._shared.turns.take():
                if self._waiting:
                    await self._round(next(iter(self._waiting)).state.partition.topic)

    async def _round(self, topic: str) -> None:
        started, shared = time.perf_counter(), self._shared
        taken = self._gather(topic)
        futures = list(map(self._waiting.pop, taken))
        if topic not in self._intakes:
            self._intakes[topic] = Intake(shared.settings, topic)
        batch = await self._intakes[topic].read(list(itertools.chain(*taken.values())))
        _DECODE_SECONDS.observe(time.perf_counter() - started)
        states, edges = [guest.state for guest in taken], [0, *itertools.accumulate(map(len, taken.values()))]
        for state in states:
            state.swap(shared.models.serving)
        forecasts, answers = answer(batch, states, edges, shared.settings.kafka)
        shared.recorder.observe(forecasts)
        for guest, own, served in zip(taken, answers, futures, strict=True):
            guest.put(own)
            if not served.done():
                served.set_result(None)

    def _gather(self, topic: str) -> dict[Guest, list[Record]]:
        taken, weight = {}, 0
        for guest in self._waiting:
            if guest.state.partition.topic == topic and weight < STEP_BYTES // 2:
                taken[guest] = guest.take()
                weight += weight_of(taken[guest])
        return taken
