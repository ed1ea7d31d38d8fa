"""Asks Kafka what this user may do, without doing it."""

import asyncio
from collections.abc import Collection
from enum import IntEnum

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupAuthorizationFailedError, GroupCoordinatorNotAvailableError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.group import HeartbeatRequest
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

_COORDINATOR_TIMEOUT = 15
_TEXT = String("utf-8")
_NOT_TOLD = -(2**31)


class Operation(IntEnum):
    """Kafka's codes."""

    READ = 3
    WRITE = 4


class Coordinator(IntEnum):
    GROUP = 0
    TRANSACTION = 1


async def forbidden_topics(admin: AIOKafkaAdminClient, topics: Collection[str], operation: Operation) -> list[str]:
    """Those of the existing `topics` on which the broker says that `operation` is not allowed."""
    try:
        answer = await admin._send_request(_TopicRights(sorted(topics)))
    except NotImplementedError:  # Brokers before Kafka 2.3 cannot be asked.
        return []
    return [name for _, name, _, _, rights in answer.topics if rights != _NOT_TOLD and not rights >> operation & 1]


async def find_coordinator(admin: AIOKafkaAdminClient, name: str, kind: Coordinator) -> int:
    """Raises TimeoutError if the broker offers none, and a KafkaError if it refuses."""
    async with asyncio.timeout(_COORDINATOR_TIMEOUT):
        while True:
            try:
                return await admin.find_coordinator(name, kind)
            except GroupCoordinatorNotAvailableError:  # A new cluster starts its coordinators when first asked.
                await asyncio.sleep(0.2)


async def may_join(admin: AIOKafkaAdminClient, group: str) -> bool:
    """The broker looks at a heartbeat's rights before it finds that no such member exists."""
    try:
        coordinator = await find_coordinator(admin, group, Coordinator.GROUP)
    except GroupAuthorizationFailedError:
        return False
    answer = await admin._send_request(HeartbeatRequest(group, -1, "streamer-check"), coordinator)
    return answer.error_code != GroupAuthorizationFailedError.errno


# Version 8 of the Metadata request, the first to tell of rights. aiokafka stops at 5.
class _MetadataAnswer(Response):
    API_KEY, API_VERSION = 3, 8
    _PARTITIONS = Array(
        ("error_code", Int16),
        *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
        *((name, Array(Int32)) for name in ("replicas", "isr", "offline_replicas")),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            Array(
                ("error_code", Int16),
                ("topic", _TEXT),
                ("is_internal", Boolean),
                ("partitions", _PARTITIONS),
                ("rights", Int32),
            ),
        ),
        ("cluster_rights", Int32),
    )


class _MetadataQuestion(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 8, _MetadataAnswer
    SCHEMA = Schema(("topics", Array(_TEXT)), ("create", Boolean), ("cluster_rights", Boolean), ("rights", Boolean))


class _TopicRights(Request[_MetadataQuestion]):
    API_KEY = 3

    def __init__(self, topics: list[str]):
        self._topics = topics

    def build(self, question: type[_MetadataQuestion]) -> _MetadataQuestion:
        return question(topics=self._topics, create=False, cluster_rights=False, rights=True)
