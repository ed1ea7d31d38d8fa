"""Seeded traffic for a daemon, and models to swap in under it."""

import asyncio
import copy
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from confluent_kafka import Consumer, TopicPartition
from redis.asyncio import Redis

from streamer.forecasting.model import Model
from streamer.forecasting.network import Network
from streamer.settings.learning import NetworkSettings
from streamer.storage.registry import Registry, RoundRecord
from testbed.topics import Topics

EPOCH = 1_800_000_000_000
CADENCE = 60_000


class Fleet:
    """Streams of three noisy cycles that report in turn, once a minute of their own time.

    One message in `mishaps` is followed by a repeat of itself, an old reading or junk.
    """

    def __init__(self, topics: Topics, topic: str, streams: int = 20, seed: int = 0, mishaps: int | None = None):
        self.topics, self.topic, self.streams, self.mishaps = topics, topic, streams, mishaps
        self.sent = 0
        """Readings, not counting mishaps."""
        self.rate = 0.0
        self._random = np.random.default_rng(seed)
        self._periods = self._random.uniform(8, 30, (streams, 3))
        # So that the load is back soon after a broker is.
        watchful = {"reconnect.backoff.max.ms": 500, "topic.metadata.refresh.interval.ms": 1000}
        self._producer = topics.producer({"linger.ms": 5, "message.timeout.ms": 0, **watchful})
        self._failures: list[object] = []

    def messages(self, count: int) -> Iterator[tuple[str, bytes]]:
        """The next `count` readings, as keys and values."""
        step, stream = np.divmod(np.arange(self.sent, self.sent + count), self.streams)
        values = 10 * np.sin(2 * np.pi * step[:, None] / self._periods[stream]) + self._random.normal(
            0, 0.1, (count, 3)
        )
        for at, number, (a, b, c) in zip(
            (EPOCH + step * CADENCE).tolist(), stream.tolist(), values.tolist(), strict=True
        ):
            message = b'{"stream":"s%d","timestamp":%d,"a":%.3f,"b":%.3f,"c":%.3f}' % (number, at, a, b, c)
            self.sent += 1
            yield f"s{number}", message
            if self.mishaps and self.sent % self.mishaps == 0:
                late = message.replace(b"%d" % at, b"%d" % (at - 5 * CADENCE - 1))
                yield f"s{number}", (message, late, b"junk")[self.sent // self.mishaps % 3]

    def send(self, count: int) -> None:
        self._queue(count)
        if self._producer.flush(180) or self._failures:
            raise ConnectionError(f"Not every reading reached {self.topic}: {self._failures[:1]}")

    @contextmanager
    def sending(self, rate: float) -> Iterator[None]:
        """Send in the background at `self.rate` readings a second. All have arrived when the context ends."""
        self.rate, done = rate, threading.Event()

        def keep_sending() -> None:
            owed, before = 0.0, time.monotonic()
            while not done.wait(0.02):
                now = time.monotonic()
                owed, before = owed + (now - before) * self.rate, now
                self._queue(int(owed))
                owed %= 1

        thread = threading.Thread(target=keep_sending, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(180)
        self.send(0)

    @property
    def undelivered(self) -> int:
        return len(self._producer)

    def notice_partitions(self) -> None:
        """Spread the streams over the partitions that the topic has now."""
        self._producer.list_topics(self.topic, 60)

    def _queue(self, count: int) -> None:
        for key, value in self.messages(count):
            while len(self._producer) > 90_000:
                self._producer.poll(0.05)
            self._producer.produce(self.topic, value, key, on_delivery=self._delivered)
        self._producer.poll(0)

    def _delivered(self, error: object, _: object) -> None:
        if error:
            self._failures.append(error)


class Group:
    """A consumer group's progress on one topic, seen from outside."""

    def __init__(self, topics: Topics, name: str, topic: str):
        self._topic = topic
        # Reading uncommitted, so that it is not made to wait for a transaction that a dead worker left open.
        options = {"isolation.level": "read_uncommitted", "reconnect.backoff.max.ms": 500, "log_level": 0}
        self.consumer = Consumer({"bootstrap.servers": topics.address, "group.id": name, **options})

    def committed(self) -> list[int]:
        """By partition; negative where there is none."""
        return [place.offset for place in self.consumer.committed(self._partitions(), 120)]

    def ends(self) -> list[int]:
        return [self.consumer.get_watermark_offsets(place, 120)[1] for place in self._partitions()]

    def has_reached(self, offsets: list[int]) -> bool:
        return all(max(done, 0) >= offset for done, offset in zip(self.committed(), offsets, strict=False))

    def _partitions(self) -> list[TopicPartition]:
        partitions = self.consumer.list_topics(self._topic, 120).topics[self._topic].partitions
        return [TopicPartition(self._topic, number) for number in sorted(partitions)]


def another_model(seed: int, **shape: Any) -> Model:
    """The starter with its weights disturbed, or an untrained network of another `shape`."""
    network = Network(NetworkSettings(**shape), 0) if shape else copy.deepcopy(Model.starter().network)
    generator = torch.Generator().manual_seed(seed)
    for weights in network.parameters():
        weights.data.mul_(1 + 0.1 * torch.randn(weights.shape, generator=generator))
    return Model(network)


def promote(redis_url: str, group: str, model: Model) -> None:
    async def record() -> None:
        async with Redis.from_url(redis_url) as redis:
            registry = Registry(redis, group)
            serving = await registry.current()
            await registry.record(RoundRecord("promoted", "A test chose it.", serving.id, model.id), model)

    asyncio.run(record())
