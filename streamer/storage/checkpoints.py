"""A partition's checkpoint: one Redis hash, with a header, a fence and a row for each stream.

Every row holds all of its stream's readings before the header's offset, may hold later ones, and holds none that is
uncommitted. Loading the rows and replaying from that offset therefore gives the state at any later committed offset.

A write names the fence that it expects and leaves a new, random one. It is refused after anybody else's write, a
flush, an eviction or a failover that lost writes, so nothing is ever added to a checkpoint that the writer has not
seen. With one hash, eviction is all or nothing and Redis Cluster needs no hash tag.
"""

import secrets
import zlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import msgspec
from aiokafka import TopicPartition

from streamer.errors import StreamerError

_VERSION = 1
_ROW = b"row:"
_FIRST_CHUNK_ROWS = 8
_CHUNK_ROWS = 500
CHUNK_BYTES = 4 << 20

# One field a call, as Lua's `unpack` fails on long lists. The fence goes first, so a full Redis refuses the whole.
_WRITE = """
if (redis.call('HGET', KEYS[1], 'fence') or '') ~= ARGV[1] then return 0 end
if ARGV[3] == 'wipe' then redis.call('UNLINK', KEYS[1]) end
redis.call('HSET', KEYS[1], 'fence', ARGV[2])
for i = 4, #ARGV, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[1], ARGV[i])
  else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
return 1
"""


class Header(msgspec.Struct, frozen=True):
    lineage: str
    """Also in the committed offset's metadata. The checkpoint counts only while the two agree."""
    offset: int
    clock: bytes
    """The engine's clock at `offset`."""
    last_record: tuple[int, int] | None
    """The offset and time of the record before `offset`, by which a recreated topic is told from the old one.

    In a lineage's first header it is the last record of the history, which lies ahead.
    """
    model: str
    streams: int
    written: float
    """Epoch seconds."""


class Overwritten(Exception):
    """The checkpoint is no longer the one that was read or written last."""


class Checkpoint:
    """Reading changes nothing in Redis. Every method may raise one of REDIS_ERRORS."""

    def __init__(self, redis: Any, group: str, partition: TopicPartition) -> None:
        self.partition = partition
        self._redis = redis
        self._key = f"{_prefix(group)}{partition.topic}:{partition.partition}"
        self._fence = b""

    async def header(self) -> Header | None:
        """None where it is missing or damaged. Writes build on the checkpoint as this call saw it."""
        fence, sealed = await self._redis.hmget(self._key, ["fence", "header"])
        self._fence = fence or b""
        return _unseal(sealed or b"")

    async def rows_of(self, streams: Sequence[str]) -> dict[str, bytes]:
        """The rows of those among `streams` that it holds."""
        rows = await self._redis.hmget(self._key, [_ROW + stream.encode() for stream in streams]) if streams else []
        return {stream: row for stream, row in zip(streams, rows, strict=True) if row}

    async def rows(self) -> AsyncIterator[dict[str, bytes]]:
        """Every stream's row, a few megabytes at a time. A stream may come twice."""
        cursor, count = 0, _FIRST_CHUNK_ROWS
        while True:
            cursor, fields = await self._redis.hscan(self._key, cursor, count=count)
            rows = {
                field[len(_ROW) :].decode(errors="replace"): row
                for field, row in fields.items()
                if field.startswith(_ROW)
            }
            if rows:
                count = rows_in_a_chunk(rows)
                yield rows
            if not cursor:
                return

    async def ensure_unchanged(self) -> None:
        """Raise Overwritten unless the rows just read belong to the header read before them."""
        if (await self._redis.hget(self._key, "fence") or b"") != self._fence:
            raise Overwritten

    async def delete(self) -> None:
        await self._redis.unlink(self._key)

    def distrust(self) -> None:
        """Refuse every write until the header has been read again."""
        self._fence = b"unknown"

    async def write(self, rows: Mapping[str, bytes | None], header: Header | None = None, wipe: bool = False) -> None:
        """Store a chunk of rows (None deletes one) atomically, or raise Overwritten.

        After an outage it may or may not have been applied. The next write finds out, by the fence.
        """
        fence = secrets.token_hex(8).encode()
        fields = [b"header", _seal(header)] if header else []
        for stream, row in rows.items():
            fields += (_ROW + stream.encode(), row or b"")
        if not await self._redis.eval(_WRITE, 1, self._key, self._fence, fence, "wipe" if wipe else "keep", *fields):
            raise Overwritten
        self._fence = fence


async def stored_checkpoints(redis: Any, group: str) -> list[Checkpoint]:
    """The group's checkpoints, in order of topic and partition."""
    keys = {key.decode() async for key in redis.scan_iter(f"{_prefix(group)}*", count=1000)}
    places = (key.removeprefix(_prefix(group)).rpartition(":") for key in keys)
    partitions = sorted(TopicPartition(topic, int(number)) for topic, _, number in places)
    return [Checkpoint(redis, group, partition) for partition in partitions]


def rows_in_a_chunk(like: Mapping[str, bytes | None], most_bytes: int = CHUNK_BYTES) -> int:
    """How many rows `like` these hold up neither Redis nor the event loop for more than a few milliseconds."""
    size = size_of(like)
    return max(1, min(_CHUNK_ROWS, most_bytes * len(like) // size)) if size else _FIRST_CHUNK_ROWS


def size_of(rows: Mapping[str, bytes | None]) -> int:
    return sum(map(len, filter(None, rows.values())))


def _prefix(group: str) -> str:
    return f"{group}:checkpoint:"


def _seal(header: Header) -> bytes:
    body = bytes([_VERSION]) + msgspec.json.encode(header)
    return zlib.crc32(body).to_bytes(4) + body


def _unseal(sealed: bytes) -> Header | None:
    checksum, body = sealed[:4], sealed[4:]
    if not body or zlib.crc32(body).to_bytes(4) != checksum:
        return None
    if body[0] > _VERSION:
        raise StreamerError("Redis holds a checkpoint from a newer streamer. Upgrade, or use another kafka.group.")
    return msgspec.json.decode(body[1:], type=Header)
