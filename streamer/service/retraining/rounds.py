"""The steps of a round: sample the history, then train and put the verdict in the registry."""

import asyncio
import dataclasses
import threading
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np
from redis.asyncio import Redis

from streamer.errors import StreamerError
from streamer.forecasting.columns import NOWHERE, Readings
from streamer.formats.decoder import Decoder
from streamer.service.retraining.warm_start import qualify
from streamer.settings import Settings
from streamer.storage.history import input_partitions, newest, open_log
from streamer.storage.kafka import KAFKA_ERRORS, connect_admin
from streamer.storage.registry import Registry, RoundRecord
from streamer.storage.topics import missing_inputs, partition_counts
from streamer.training.fitting import Progress
from streamer.training.round import train_round
from streamer.training.sample import Sample


def _unwatched(done: int, total: int) -> None:
    pass


async def sample_topics(settings: Settings, progress: Progress = _unwatched) -> Readings:
    """A sample of the input's recent history. Streams are named as `qualify` names them."""
    sample = Sample(settings.training)
    try:
        async with connect_admin(settings.kafka) as admin:
            if not (partitions := await input_partitions(admin, settings.kafka)):
                raise StreamerError(" ".join(missing_inputs(settings.kafka, await partition_counts(admin))))
        async with open_log(settings.kafka) as log:
            spans = newest(await log.spans(partitions), settings.training.records)
            done, total = 0, sum(map(len, spans.values()))
            for partition, span in spans.items():
                decoder = Decoder(settings, partition.topic)
                async for records in log.read(partition, span):
                    readings, _ = await decoder.decode(records)
                    sample.add(dataclasses.replace(readings, streams=qualify(partition.topic, readings.streams)))
                    progress(done + records[-1].offset + 1 - span.start, total)
                done += len(span)
    except KAFKA_ERRORS as error:
        raise StreamerError(f"Could not read the input's history ({error}). Try `streamer check`.") from None
    return _as_arrived(sample)


def sample_readings(parts: Iterable[Readings], settings: Settings) -> Readings:
    sample = Sample(settings.training)
    for readings in parts:
        sample.add(readings)
    return _as_arrived(sample)


def _as_arrived(sample: Sample) -> Readings:
    """By record time, and with no offsets: a keyless stream's come from several partitions and cannot be compared."""
    readings = sample.readings()
    nowhere = np.full(len(readings), NOWHERE)
    return dataclasses.replace(
        readings[np.lexsort((readings.time, readings.record_time))], offset=nowhere, index=nowhere
    )


async def train_and_record(
    readings: Readings, start: Mapping[str, bytes], settings: Settings, redis: Redis, progress: Progress = _unwatched
) -> RoundRecord:
    registry = Registry(redis, settings.kafka.group)
    serving = await registry.current()
    cancelled = threading.Event()

    def step(done: int, total: int) -> None:
        if cancelled.is_set():
            raise asyncio.CancelledError
        progress(done, total)

    try:
        # In a thread, so that the lease is renewed meanwhile.
        result = await asyncio.to_thread(train_round, readings, serving, settings, start, step)
    finally:
        cancelled.set()
    report = msgspec.to_builtins(result.report) | {"warm_streams": len(start)}
    verdict, reason = report.pop("verdict"), report.pop("reason")
    candidate = result.candidate
    return await registry.record(
        RoundRecord(verdict, reason, serving.id, candidate.id if candidate else None, report), candidate
    )
