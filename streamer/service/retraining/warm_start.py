"""Earlier states of the sampled streams, so that training sees features as warm as serving's.

Serving holds weeks of profiles that a short topic cannot rebuild. Each round therefore copies its streams' rows from
the checkpoints, and a later round starts from a copy once the sample has moved past it. No stream starts from a row
that has seen any of its sampled readings.

The copies are one Redis hash, `<group>:trainer:rows:1`, with a MessagePack list of rows for each stream, oldest first.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamer.errors import StreamerError
from streamer.forecasting.columns import Readings
from streamer.forecasting.rows import describe
from streamer.settings.serving import KafkaSettings
from streamer.storage.checkpoints import stored_checkpoints

_VERSION = 1
_ROWS_AHEAD = 2
_MOST_BYTES = 64 << 20
_FORGOTTEN_AFTER = 30 * 86400


def qualify(topic: str, streams: Sequence[str]) -> list[str]:
    """The same name on two topics is two streams."""
    prefix = f"{topic}/"
    return [prefix + stream for stream in streams]


class WarmStart:
    def __init__(self, redis: Any, kafka: KafkaSettings):
        self._redis, self._kafka, self._key = redis, kafka, f"{kafka.group}:trainer:rows:{_VERSION}"

    async def rows_before(self, readings: Readings) -> dict[str, bytes]:
        """For each stream that has one, the newest row from before its `readings`. Saves rows for later rounds."""
        spans = _spans(readings)
        live = await self._checkpointed(list(spans))
        start, room = {}, _MOST_BYTES
        for stream in {name.decode() for name in await self._redis.hkeys(self._key)} - spans.keys():
            await self._redis.hdel(self._key, stream)
        for stream, (first, last) in spans.items():
            rows = _by_time([*await self._saved(stream), *([live[stream]] if stream in live else [])])
            before = [time for time in rows if time < first][-1:]
            ahead = _spread([time for time in rows if time >= first], (last - first) // _ROWS_AHEAD)
            if before:
                start[stream] = rows[before[0]]
            saved = msgspec.msgpack.encode([rows[time] for time in before + ahead])
            if rows and (room := room - len(saved)) >= 0:
                await self._redis.hset(self._key, stream, saved)
            else:
                await self._redis.hdel(self._key, stream)
        await self._redis.expire(self._key, _FORGOTTEN_AFTER)
        return start

    async def _saved(self, stream: str) -> list[bytes]:
        try:
            return msgspec.msgpack.decode(await self._redis.hget(self._key, stream) or b"", type=list[bytes])
        except ValueError:
            return []

    async def _checkpointed(self, streams: list[str]) -> dict[str, bytes]:
        rows: dict[str, bytes] = {}
        for checkpoint in await stored_checkpoints(self._redis, self._kafka.group):
            (prefix,) = qualify(self._kafka.source(checkpoint.partition.topic), [""])
            if names := [stream.removeprefix(prefix) for stream in streams if stream.startswith(prefix)]:
                rows |= {prefix + name: row for name, row in (await checkpoint.rows_of(names)).items()}
        return rows


def _spans(readings: Readings) -> dict[str, tuple[int, int]]:
    """The times of each stream's first and last reading."""
    spans: dict[str, tuple[int, int]] = {}
    for code in np.unique(readings.stream).tolist():
        times = readings.time[readings.stream == code]
        spans[readings.streams[code]] = int(times.min()), int(times.max())
    return spans


def _by_time(rows: list[bytes]) -> dict[int, bytes]:
    """The sound ones, in order of the newest reading that each has seen."""
    timed = {}
    for row in rows:
        try:
            timed[max(channel["time"] for channel in describe(row, vectors=False)["channels"].values())] = row
        except StreamerError:
            continue
    return dict(sorted(timed.items()))


def _spread(times: list[int], gap: int) -> list[int]:
    """The first few that lie `gap` apart, so that one is always about to fall behind the moving sample."""
    kept: list[int] = []
    for time in times:
        if not kept or time - kept[-1] >= gap:
            kept.append(time)
    return kept[:_ROWS_AHEAD]
