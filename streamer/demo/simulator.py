"""Sends the plant's readings to Kafka, in real time."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer

from streamer.demo.plant import Plant
from streamer.errors import StreamerError
from streamer.settings.serving import KafkaSettings
from streamer.storage.history import open_log, partitions_of
from streamer.storage.kafka import KAFKA_ERRORS, client_options, connect_admin
from streamer.storage.topics import ensure_topics

_CADENCE_MS = 500
_HISTORY_STEPS = 1200
_PARTITIONS = 2


class Simulator:
    def __init__(self, producer: AIOKafkaProducer, topic: str) -> None:
        self._producer, self._topic = producer, topic
        self._plant = Plant()
        self._step = int(time.time() * 1000) // _CADENCE_MS

    async def send_history(self) -> None:
        await self._send(range(self._step - _HISTORY_STEPS, self._step))

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            now = int(time.time() * 1000) // _CADENCE_MS
            # After the machine has slept, leave a gap as real sensors would.
            await self._send(range(max(self._step, now - _HISTORY_STEPS), now + 1))
            self._step = max(self._step, now + 1)
            await asyncio.sleep(self._step * _CADENCE_MS / 1000 - time.time())

    async def _send(self, steps: range) -> None:
        messages = (message for step in steps for message in self._plant.messages(step * _CADENCE_MS))
        try:
            await asyncio.gather(*[await self._producer.send(self._topic, body, key) for key, body in messages])
        except KAFKA_ERRORS as error:
            raise StreamerError(f"Cannot write to {self._topic} ({error!r}). `streamer check` tests Kafka.") from None


@asynccontextmanager
async def open_simulator(kafka: KafkaSettings) -> AsyncIterator[Simulator]:
    """Creates the first input topic if need be, and gives an empty one ten minutes of history to prime and train on."""
    topic = kafka.input_topic[0]
    async with connect_admin(kafka) as admin:
        counts = await ensure_topics(admin, {topic: _PARTITIONS})
    async with open_log(kafka) as log:
        spans = await log.spans(partitions_of(counts))
    async with AIOKafkaProducer(**client_options(kafka), linger_ms=2) as producer:
        simulator = Simulator(producer, topic)
        if not any(spans.values()):
            await simulator.send_history()
        yield simulator
