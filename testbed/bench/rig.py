"""Private servers, topics full of readings, and the things that read them."""

import itertools
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import redis
from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from streamer.forecasting.columns import Readings
from streamer.formats.encoder import encode_readings
from testbed.daemon import Daemon
from testbed.fleet import CADENCE, EPOCH
from testbed.kafka import Kafka
from testbed.payloads import render
from testbed.process import Process, wait_for
from testbed.redis import Redis
from testbed.topics import Topics

_BLOCK = 50_000


@dataclass(frozen=True)
class Shape:
    streams: int = 10_000
    channels: int = 3
    partitions: int = 8
    horizon: int = 1
    skewed: bool = False
    """One more stream sends every other reading."""
    format: str = "flat"

    @property
    def names(self) -> list[str]:
        return [f"c{channel}" for channel in range(self.channels)]

    def readings(self, first: int, count: int) -> Readings:
        """Noisy cycles. Streams report in turn, in an order unrelated to their names."""
        at = np.arange(first, first + count)
        turn, stream = np.divmod(at // (1 + self.skewed), self.streams)
        stream = stream * 7919 % self.streams
        if self.skewed:
            turn, stream = np.where(at % 2, [at // 2, np.full(count, self.streams)], [turn, stream])
        periods = 9 + (stream[:, None] * 3 + np.arange(self.channels) * 11) % 40
        noise = np.random.default_rng(first).normal(0, 0.2, periods.shape)
        values = (20 + 5 * np.sin(2 * np.pi * turn[:, None] / periods) + noise).round(3)
        used, codes = np.unique(stream, return_inverse=True)
        return Readings.from_table([f"s{code}" for code in used], codes, EPOCH + CADENCE * turn, self.names, values)

    def messages(self, first: int, count: int) -> Iterator[tuple[bytes, bytes, int]]:
        """Keys, values and times."""
        for start in range(first, first + count, _BLOCK):
            readings = self.readings(start, min(_BLOCK, first + count - start))
            (keys, values), times = encode_readings(readings), readings.time.tolist()
            if self.format != "flat":
                rows = (
                    dict(zip(self.names, row, strict=True)) for row in readings.value.reshape(len(keys), -1).tolist()
                )
                values = list(map(render, itertools.repeat(self.format), map(bytes.decode, keys), times, rows))
            yield from zip(keys, values, times, strict=True)


class Rig:
    def __init__(self, kafka: Kafka, store: Redis, folder: Path, seconds: float, repeats: int) -> None:
        self.folder, self.seconds, self.repeats = folder, seconds, repeats
        self.topics, self.redis_url, self.redis = Topics(kafka.address), store.url, redis.Redis.from_url(store.url)
        self._numbers = itertools.count()

    @contextmanager
    def topic(self, partitions: int) -> Iterator[str]:
        """A new topic, whose name also serves as a group's. It is deleted afterwards, and Redis is emptied."""
        # A bare number's time is its record's, and by default brokers refuse one that is an hour ahead.
        config = {"file.delete.delay.ms": "0", "message.timestamp.after.max.ms": str(2**62)}
        name = self.topics.create(f"bench{next(self._numbers)}", partitions, config)
        wait_for(lambda: self._has_leaders(name, partitions), f"the leaders of {name}")
        try:
            yield name
        finally:
            self.topics.delete(*(topic for topic in self.topics.partitions() if f"{name}-" in f"{topic}-"))
            self.redis.flushall()

    def _has_leaders(self, topic: str, partitions: int) -> bool:
        try:
            return self.written(topic, partitions) == 0
        except KafkaException:
            return False

    def fill(self, topic: str, shape: Shape, count: int) -> None:
        producer = self.topics.producer({"linger.ms": 100, "queue.buffering.max.messages": 0})
        for key, value, at in shape.messages(0, count):
            producer.produce(topic, value, key, timestamp=at if shape.format == "number" else 0)
        if producer.flush(300) or self.written(topic, shape.partitions) != count:
            raise ConnectionError(f"Not every reading reached {topic}")

    def streamer(self, source: str, sink: str, settings: Mapping[str, Any] = {}) -> Daemon:
        """Default settings, but for the names, for starting at the beginning and for leaving retraining out."""
        own = {
            "kafka.bootstrap_servers": self.topics.address,
            "redis.url": self.redis_url,
            "kafka.group": sink,
            "kafka.input_topic": source,
            "kafka.output_topic": sink,
            "kafka.dead_letter_topic": f"{sink}-dead",
            "kafka.start": "earliest",
            "training.every": "off",
        }
        return Daemon({**own, **settings}, self.folder / f"{sink}-{next(self._numbers)}.log")

    def peer(self, name: str, source: str, sink: str, shape: Shape) -> Process:
        job = self.topics.address, self.redis_url, source, sink, ",".join(shape.names), self.folder / sink
        return Process([sys.executable, "-m", "testbed.bench.peers", name, *job], self.folder / f"{sink}.log")

    def written(self, topic: str, partitions: int) -> int:
        """The sum of its committed end offsets. Transaction markers add one for every few thousand forecasts."""
        wanted = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(partitions)}
        answers = self.topics.admin.list_offsets(
            wanted, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=60
        )
        return sum(answer.result().offset for answer in answers.values())

    def rate(self, process: Process, sink: str, partitions: int, total: int, seconds: float | None = None) -> float:
        """Messages a second on `sink`, from a second after the first until time is up or `total` is nearly reached."""
        process.wait_until(lambda: self.written(sink, partitions), "its first output")
        time.sleep(1)
        counts = [(time.monotonic(), self.written(sink, partitions))]
        while counts[-1][0] - counts[0][0] < (seconds or self.seconds) and counts[-1][1] < 0.95 * total:
            time.sleep(0.25)
            counts.append((time.monotonic(), self.written(sink, partitions)))
        if not process.running or len(counts) < 5:
            raise ChildProcessError(f"The run ended too soon to measure. Its log:\n{process.log[-3000:]}")
        return (counts[-1][1] - counts[0][1]) / (counts[-1][0] - counts[0][0])


def megabytes(process: Process) -> float:
    return psutil.Process(process.pid).memory_info().rss / 1e6


def await_forecasts(daemon: Daemon, count: int) -> None:
    def done() -> bool:
        time.sleep(0.4)
        return daemon.metric("streamer_readings_total", outcome="forecast") >= count

    daemon.wait_until(done, f"{count} forecasts", 900)
