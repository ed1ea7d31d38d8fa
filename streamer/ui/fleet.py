"""A searchable summary of every stream, made from the checkpoints in Redis."""

import asyncio
import heapq
import math
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec
from aiokafka import TopicPartition
from redis.asyncio import Redis

from streamer.errors import StreamerError
from streamer.forecasting.rows import describe
from streamer.storage.checkpoints import Checkpoint, Header, stored_checkpoints

_SHOWN = 100
_LEAST_REST = 1.0
_REST_PER_WORK = 3
_PATIENCE = 0.25


class Summary(msgspec.Struct, gc=False):
    """Of a stream's channels: the newest time, the highest anomaly score, and the mean skill and coverage."""

    name: str
    time: int
    series: int
    anomaly: float | None
    skill: float | None
    coverage: float | None


ORDERS: dict[str, Callable[[Summary], Any]] = {
    "anomaly": lambda stream: math.inf if stream.anomaly is None else -stream.anomaly,
    "skill": lambda stream: math.inf if stream.skill is None else stream.skill,
    "name": lambda stream: stream.name,
}


class Fleet:
    """It answers from memory, and reads Redis again only while it is being asked, a quarter of the time at most."""

    def __init__(self, redis: Redis, group: str) -> None:
        self._redis, self._group = redis, group
        self._checkpoints: list[Checkpoint] = []
        self._headers: dict[TopicPartition, Header | None] = {}
        self._held: dict[TopicPartition, dict[str, Summary]] = {}
        self._scan: asyncio.Task[None] | None = None
        self._rest_until = 0.0
        self._complete = False

    async def search(self, text: str, order: str) -> dict[str, Any]:
        """The first streams whose names hold `text`, and figures for the whole fleet. Raises REDIS_ERRORS."""
        await self._freshen()
        streams, text = self._streams(), text.casefold()
        matches = [stream for stream in streams if text in stream.name.casefold()] if text else streams
        return {
            "group": self._group,
            "complete": self._complete,
            "streams": len(streams),
            "series": sum(stream.series for stream in streams),
            "skill": _of_known(statistics.median, [stream.skill for stream in streams]),
            "coverage": _of_known(statistics.fmean, [stream.coverage for stream in streams]),
            "anomalous": sum((stream.anomaly or 0) > 1 for stream in streams),
            "matches": len(matches),
            "top": heapq.nsmallest(_SHOWN, matches, ORDERS[order]),
        }

    async def channels(self, stream: str) -> dict[str, Any]:
        """What the stream's checkpoint says of each channel; nothing if the last search did not find it."""
        holders = [held for held in self._checkpoints if stream in self._held.get(held.partition, ())]
        state = await stored_state(holders, stream, vectors=False)
        return state["channels"] if state else {}

    async def aclose(self) -> None:
        if self._scan:
            self._scan.cancel()
            await asyncio.gather(self._scan, return_exceptions=True)

    async def _freshen(self) -> None:
        if self._scan is None and time.monotonic() >= self._rest_until:
            self._scan = asyncio.create_task(self._read_checkpoints())
            await asyncio.wait([self._scan], timeout=_PATIENCE)
        if self._scan and self._scan.done():
            ended, self._scan = self._scan, None
            ended.result()

    async def _read_checkpoints(self) -> None:
        began = time.monotonic()
        self._checkpoints = await stored_checkpoints(self._redis, self._group)
        for gone in self._held.keys() - {checkpoint.partition for checkpoint in self._checkpoints}:
            del self._held[gone]
        for checkpoint in self._checkpoints:
            header = await checkpoint.header()
            if header is None or header != self._headers.get(checkpoint.partition):
                await self._read_rows(checkpoint)
                self._headers[checkpoint.partition] = header
        self._complete = True
        self._rest_until = time.monotonic() + max(_LEAST_REST, _REST_PER_WORK * (time.monotonic() - began))

    async def _read_rows(self, checkpoint: Checkpoint) -> None:
        held = self._held.setdefault(checkpoint.partition, {})
        expired = set(held)
        async for rows in checkpoint.rows():
            expired -= rows.keys()
            for name, row in rows.items():
                # One damaged row must not hide the others.
                with suppress(StreamerError):
                    held[name] = _summarize(name, row)
        for name in expired:
            del held[name]

    def _streams(self) -> list[Summary]:
        """A stream that moved is on two partitions until its old state expires. The newer one counts."""
        merged: dict[str, Summary] = {}
        for held in self._held.values():
            newer = {name: merged[name] for name in held.keys() & merged.keys() if merged[name].time > held[name].time}
            merged |= held
            merged |= newer
        return list(merged.values())


async def stored_state(checkpoints: Iterable[Checkpoint], stream: str, vectors: bool) -> dict[str, Any] | None:
    """A stream's state and the partition that holds it: the newest, if several do."""
    states = [
        {"stream": stream, **checkpoint.partition._asdict(), **describe(row, vectors)}
        for checkpoint in checkpoints
        for row in (await checkpoint.rows_of([stream])).values()
    ]
    return max(states, key=_newest_time, default=None)


def _summarize(name: str, row: bytes) -> Summary:
    state = describe(row, vectors=False)
    channels = state["channels"].values()
    return Summary(
        name,
        _newest_time(state),
        len(channels),
        _of_known(max, [channel["anomaly"] for channel in channels]),
        _of_known(statistics.fmean, [channel["skill"] for channel in channels]),
        _of_known(statistics.fmean, [channel["coverage"] for channel in channels]),
    )


def _newest_time(state: dict[str, Any]) -> int:
    return max((channel["time"] for channel in state["channels"].values()), default=0)


def _of_known(statistic: Callable[[list[float]], float], values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistic(known) if known else None
