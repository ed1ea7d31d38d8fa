"""Forecasts beside the readings that they followed. A forecast carries no actual value, only the reading's place."""

import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, suppress
from typing import Any

import msgspec
import numpy as np
from aiokafka import TopicPartition

from streamer.forecasting.columns import NOWHERE, Readings
from streamer.formats.decoder import Decoder
from streamer.formats.messages import ForecastMessage
from streamer.settings import Settings
from streamer.storage.consumer import Record
from streamer.storage.history import Log, open_log
from streamer.ui.feed import follow

Point = dict[str, Any]
"""A forecast message whose channels also have a `value`: None where it was missing, or is no longer on the topic."""

_WORTH_A_SEEK = 5000


async def follow_points(settings: Settings, stream: str | None, last: int) -> AsyncGenerator[list[Point]]:
    """The `last` points of one stream (or of all), then new ones. Of a faster feed, only the newest `last` a batch."""
    kafka = settings.kafka
    async with aclosing(follow(kafka, kafka.output_topic, stream, last)) as feed:
        records = await anext(feed)
        async with open_log(kafka) as log:
            inputs = _Inputs(settings, log)
            while True:
                yield await inputs.join(list(forecasts_in(records[-last:])))
                records = await anext(feed)


def forecasts_in(records: Sequence[Record]) -> Iterator[ForecastMessage]:
    for record in records:
        # Others may write to the topic too.
        with suppress(ValueError):
            yield msgspec.json.decode(record.value or b"", type=ForecastMessage)


class _Inputs:
    def __init__(self, settings: Settings, log: Log) -> None:
        self._settings = settings
        self._log = log
        self._decoders: dict[str, Decoder] = {}

    async def join(self, forecasts: list[ForecastMessage]) -> list[Point]:
        sources = [
            TopicPartition(forecast.topic or self._settings.kafka.input_topic[0], forecast.partition)
            for forecast in forecasts
        ]
        offsets = defaultdict(set)
        for source, forecast in zip(sources, forecasts, strict=True):
            offsets[source].add(forecast.offset)
        values = {source: _by_place(await self._read(source, wanted)) for source, wanted in offsets.items()}
        return [_point(forecast, values[source]) for source, forecast in zip(sources, forecasts, strict=True)]

    async def _read(self, source: TopicPartition, offsets: set[int]) -> Readings:
        ordered = np.array(sorted(offsets))
        records = [
            record
            for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > _WORTH_A_SEEK) + 1)
            async for batch in self._log.read(source, range(run[0], run[-1] + 1))
            for record in batch
            if record.offset in offsets
        ]
        if source.topic not in self._decoders:
            self._decoders[source.topic] = Decoder(self._settings, source.topic)
        readings, _ = await self._decoders[source.topic].decode(records)
        return readings


def _by_place(readings: Readings) -> dict[tuple[int, int, str, str], float]:
    owners = readings.owners()
    columns = (readings.offset[owners], readings.index[owners], readings.stream[owners], readings.channel)
    return {
        (offset, index, readings.streams[stream], readings.channels[channel]): value
        for offset, index, stream, channel, value in zip(*(c.tolist() for c in (*columns, readings.value)), strict=True)
        if math.isfinite(value)
    }


def _point(forecast: ForecastMessage, values: dict[tuple[int, int, str, str], float]) -> Point:
    point = msgspec.to_builtins(forecast)
    place = (forecast.offset, NOWHERE if forecast.index is None else forecast.index, forecast.stream)
    for name, channel in point["channels"].items():
        channel["value"] = values.get((*place, name))
    return point
