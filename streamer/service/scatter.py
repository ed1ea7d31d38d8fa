"""Whether a topic keeps each stream on one partition, judged from its newest records."""

import asyncio
from collections.abc import AsyncIterator

import numpy as np
from aiokafka import TopicPartition

from streamer.forecasting.columns import Ints, Readings
from streamer.formats.decoder import Decoder
from streamer.settings import Settings
from streamer.storage.consumer import Record
from streamer.storage.history import open_log, partitions_of

_SAMPLE_RECORDS = 20_000
_SAMPLE_READINGS = 100_000
_SCATTERED_SHARE = 0.1
_SIP_RECORDS = 500

_Fetched = tuple[TopicPartition, list[Record]]


async def why_scattered(settings: Settings, topic: str, partition_count: int) -> str | None:
    """Empty if it does, and None if the topic is empty. A stray record or stream does not count against it.

    It may raise RegistryUnavailable.
    """
    decoder = Decoder(settings, topic)
    parts: list[Readings] = []
    partitions: list[Ints] = []
    keyless = readable = 0
    async with open_log(settings.kafka) as history:
        async for partition, records in _in_sips(
            history.tail(partitions_of({topic: partition_count}), _SAMPLE_RECORDS)
        ):
            readings, _ = await decoder.decode(records, np.arange(len(records)))
            places = set(readings.offset.tolist())
            readable += len(places)
            keyless += sum(records[place].key is None for place in places)
            if sum(map(len, parts)) < _SAMPLE_READINGS:
                parts.append(readings)
                partitions.append(np.full(len(readings), partition.partition))
    if not parts:
        return None
    if 2 * keyless > readable:
        return "its records have no key"
    scattered = await asyncio.to_thread(_scattered_share, parts, np.concatenate(partitions))
    return "its keys scatter a stream over partitions" if scattered > _SCATTERED_SHARE else ""


async def _in_sips(batches: AsyncIterator[_Fetched]) -> AsyncIterator[_Fetched]:
    """Topics are judged again while they are served, and forecasts should not wait for that."""
    async for partition, records in batches:
        for first in range(0, len(records), _SIP_RECORDS):
            yield partition, records[first : first + _SIP_RECORDS]
            await asyncio.sleep(0.002)


def _scattered_share(parts: list[Readings], partition: Ints) -> float:
    """Of the streams with three readings or more. One that moved when partitions were added is not scattered."""
    readings = Readings.concatenate(parts)
    order = np.lexsort((partition, readings.time, readings.stream))
    stream, partition, streams = readings.stream[order], partition[order], len(readings.streams)
    moved = (stream[1:] == stream[:-1]) & (partition[1:] != partition[:-1])
    moves = np.bincount(stream[1:][moved], minlength=streams)
    homes = np.bincount(np.unique(stream << 32 | partition) >> 32, minlength=streams)
    telling = int(np.count_nonzero(np.bincount(stream, minlength=streams) >= 3))
    # It came back to a partition that it had left, or has moved three times.
    return int(np.count_nonzero(moves >= homes.clip(2, 3))) / max(telling, 1)
