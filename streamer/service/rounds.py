"""Runs the engine for a worker's partitions. Those that are ready together share one batch, and its fixed cost."""

import asyncio
import itertools
import time
from typing import NoReturn, Protocol

from streamer.monitoring import metrics
from streamer.service.answering import Answer, answer
from streamer.service.inbox import STEP_BYTES, weight_of
from streamer.service.intake import Batch, Intake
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
        self._waiting: dict[Guest, asyncio.Future[list[Record]]] = {}
        """Each hears which of its records the round has left unanswered."""
        self._arrived = asyncio.Event()

    async def serve(self, guest: Guest) -> None:
        """Wait until `guest` has been in a round. First come, first served."""
        self._waiting[guest] = served = asyncio.get_running_loop().create_future()
        self._arrived.set()
        try:
            left = await served
        finally:
            self._waiting.pop(guest, None)
        if left:
            # Some guest needs a schema. Each goes on alone, so that only those who need it wait for the registry.
            batch = await self._intakes[guest.state.partition.topic].read(left)
            async with self._shared.turns.take():
                self._answer(batch, {guest: left})

    async def run(self) -> NoReturn:
        while True:
            await until(lambda: bool(self._waiting), self._arrived)
            async with self._shared.turns.take():
                if self._waiting:
                    self._round(next(iter(self._waiting)).state.partition.topic)

    def _round(self, topic: str) -> None:
        started, taken = time.perf_counter(), self._gather(topic)
        if topic not in self._intakes:
            self._intakes[topic] = Intake(self._shared.settings, topic)
        if batch := self._intakes[topic].read_at_once(list(itertools.chain(*taken.values()))):
            _DECODE_SECONDS.observe(time.perf_counter() - started)
            self._answer(batch, taken)
        for guest, records in taken.items():
            if not (served := self._waiting.pop(guest)).done():
                served.set_result([] if batch else records)

    def _answer(self, batch: Batch, taken: dict[Guest, list[Record]]) -> None:
        shared = self._shared
        states, edges = [guest.state for guest in taken], [0, *itertools.accumulate(map(len, taken.values()))]
        for state in states:
            state.swap(shared.models.serving)
        forecasts, answers = answer(batch, states, edges, shared.settings.kafka)
        shared.recorder.observe(forecasts)
        for guest, own in zip(taken, answers, strict=True):
            guest.put(own)

    def _gather(self, topic: str) -> dict[Guest, list[Record]]:
        taken, weight = {}, 0
        for guest in self._waiting:
            if guest.state.partition.topic == topic and weight < STEP_BYTES // 2:
                taken[guest] = guest.take()
                weight += weight_of(taken[guest])
        return taken
