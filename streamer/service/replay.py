"""Sends readings to a topic, as their sensors would have."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

import numpy as np
from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner

from streamer.errors import StreamerError
from streamer.forecasting.columns import Readings
from streamer.formats.encoder import encode_readings
from streamer.settings.serving import KafkaSettings
from streamer.storage.kafka import KAFKA_ERRORS, client_options, connect_admin
from streamer.storage.topics import ensure_topics

_NEW_TOPIC_PARTITIONS = 1
_BATCH_READINGS = 20_000
_BATCH_BYTES = 512 * 1024
_DEADLINE_SECONDS = 60


def only_input_topic(kafka: KafkaSettings) -> str:
    if kafka.input_pattern or len(kafka.input_topic) != 1:
        raise StreamerError("The settings name several input topics. Choose one with --topic.")
    return kafka.input_topic[0]


async def replay(
    readings: Readings, kafka: KafkaSettings, topic: str, speed: float | None, progress: Callable[[int, int], None]
) -> None:
    """Returns once Kafka has acknowledged every reading. With a `speed` they keep their pace, that much faster."""
    sent = 0
    producer = AIOKafkaProducer(**client_options(kafka), enable_idempotence=True, max_batch_size=_BATCH_BYTES)
    try:
        async with connect_admin(kafka) as admin:
            partitions = list(range((await ensure_topics(admin, {topic: _NEW_TOPIC_PARTITIONS}))[topic]))
        choose = DefaultPartitioner()
        homes = np.array([choose(name.encode(), partitions, partitions) for name in readings.streams])
        await producer.start()
        async for batch in _when_due(readings, speed):
            home = homes[batch.stream]
            sends = [_send(producer, topic, int(partition), batch[home == partition]) for partition in np.unique(home)]
            # An idempotent producer retries for ever.
            await asyncio.wait_for(asyncio.gather(*sends), _DEADLINE_SECONDS)
            sent += len(batch)
            progress(sent, len(readings))
    except KAFKA_ERRORS as error:
        raise StreamerError(
            f"Kafka failed after {sent:,} readings ({str(error) or 'no answer'}). "
            f"Check that it is up and that this user may write to {topic}."
        ) from None
    finally:
        await asyncio.wait([asyncio.create_task(producer.stop())], timeout=5)


async def _when_due(readings: Readings, speed: float | None) -> AsyncIterator[Readings]:
    due = (np.maximum.accumulate(readings.time) - readings.time[0]) / (1000 * (speed or np.inf))
    start, first = time.monotonic(), 0
    while first < len(readings):
        await asyncio.sleep(max(0.0, start + due[first] - time.monotonic()))
        ready = int(np.searchsorted(due, time.monotonic() - start, "right"))
        end = min(max(ready, first + 1), first + _BATCH_READINGS)
        yield readings[first:end]
        first = end


async def _send(producer: AIOKafkaProducer, topic: str, partition: int, readings: Readings) -> None:
    # Records are stamped now: under the readings' own, older times, retention would delete them at once.
    now = time.time_ns() // 10**6
    deliveries, batch = [], producer.create_batch()
    for key, value in zip(*encode_readings(readings), strict=True):
        if batch.append(key=key, value=value, timestamp=now) is None:
            deliveries.append(await producer.send_batch(batch, topic, partition=partition))
            batch = producer.create_batch()
            batch.append(key=key, value=value, timestamp=now)
    deliveries.append(await producer.send_batch(batch, topic, partition=partition))
    await asyncio.gather(*deliveries)
