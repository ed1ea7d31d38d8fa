"""The group's committed offsets, and what is committed with them."""

import asyncio
import math
import secrets
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import CommitFailedError, GroupAuthorizationFailedError
from aiokafka.structs import OffsetAndMetadata

from streamer.errors import StreamerError
from streamer.settings.serving import KafkaSettings
from streamer.storage.consumer import hold, open_consumer
from streamer.storage.kafka import KAFKA_ERRORS

_VERSION = 1
_NEVER = -1
_SECONDS_AFTER_OUTAGE = 4
_WARY_SECONDS = 60
_STEADY_SECONDS = 0.5


class Mark(msgspec.Struct, frozen=True, omit_defaults=True):
    """An offset's metadata. Tools that reset offsets erase it."""

    lineage: str = ""
    """Names the state that the readings before the offset went into. Empty where there is none yet."""
    models: tuple[tuple[int, str], ...] = ()
    """The latest models of that state, each after the offset where it took over."""
    forwarded: int | None = None
    """On a re-keyed topic, the next record to forward. It is below the offset while history is being forwarded."""


def new_lineage() -> str:
    """A later one sorts higher."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(4)}"


class Position(NamedTuple):
    offset: int
    mark: Mark | None

    @property
    def begun(self) -> bool:
        """Whether a worker committed it. Each does so before its first output."""
        return self.mark not in (None, Mark())


def to_kafka(positions: Mapping[TopicPartition, Position]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {
        partition: OffsetAndMetadata(offset, msgspec.json.encode({"streamer": _VERSION, "mark": mark}).decode())
        for partition, (offset, mark) in positions.items()
    }


class Offsets:
    def __init__(self, admin: AIOKafkaAdminClient, kafka: KafkaSettings) -> None:
        self.admin, self._kafka = admin, kafka
        self._coordinator: int | None = None
        self._outage = -math.inf

    def note_outage(self) -> None:
        """The group's coordinator is away just now."""
        self._outage = time.monotonic()

    async def read_settled(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Position]:
        """For offsets that work will go on from. After an outage it waits until they stand still.

        A broker that was killed loads the offsets twice as it starts. Kafka 4.4 answers during the second time, with
        whichever old offset it has got to, or with none.
        """
        found, earlier = await self.read(partitions), None
        while (since := time.monotonic() - self._outage) < _WARY_SECONDS:
            if found == earlier and since > _SECONDS_AFTER_OUTAGE:
                break
            await asyncio.sleep(_STEADY_SECONDS)
            earlier, found = found, await self.read(partitions)
        return found

    async def read(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Position]:
        """Leaves out the partitions that have none. Raises TimeoutError rather than guess."""
        async with asyncio.timeout(self._kafka.commit_timeout):
            while not (stored := await self._ask(list(partitions))).keys() >= set(partitions):
                self._coordinator = None
                await asyncio.sleep(0.2)
        return {tp: Position(offset, _mark(text)) for tp, (offset, text) in stored.items() if offset != _NEVER}

    async def _ask(self, partitions: list[TopicPartition]) -> dict[TopicPartition, OffsetAndMetadata]:
        # The consumer's `committed` drops the metadata, and takes a coordinator's error for "never committed".
        try:
            if self._coordinator is None:
                self._coordinator = await self.admin.find_coordinator(self._kafka.group)
            return await self.admin.list_consumer_group_offsets(self._kafka.group, self._coordinator, partitions)
        except GroupAuthorizationFailedError:
            raise
        except KAFKA_ERRORS:
            return {}


async def commit_starts(kafka: KafkaSettings, starts: Mapping[TopicPartition, int]) -> None:
    """Commit from outside the group. Kafka allows that only while it has no member, so no progress is overwritten."""
    async with open_consumer(kafka, group_id=kafka.group) as consumer, asyncio.timeout(kafka.commit_timeout):
        hold(consumer, starts)
        try:
            await consumer.commit(to_kafka({tp: Position(offset, Mark()) for tp, offset in starts.items()}))
        except CommitFailedError:
            return  # Another worker has been here, and has joined.


class _Metadata(msgspec.Struct):
    streamer: int
    mark: msgspec.Raw


def _mark(text: str | None) -> Mark | None:
    try:
        metadata = msgspec.json.decode(text or "", type=_Metadata)
    except msgspec.DecodeError:
        return None
    if metadata.streamer > _VERSION:
        raise StreamerError("A newer streamer committed this group's offsets. Upgrade, or use another kafka.group.")
    return msgspec.json.decode(metadata.mark, type=Mark)
