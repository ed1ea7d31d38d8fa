"""Asks how a producer's last transaction ended, with a request (DescribeTransactions) that aiokafka lacks."""

import asyncio
from contextlib import suppress

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import CompactArray, CompactString, Int16, Int32, Int64, Schema

TRANSACTION_COORDINATOR = 1
_TEXT = CompactString("utf-8")
_ABORTED = {"Ongoing", "PrepareAbort", "CompleteAbort", "PrepareEpochFence"}
_PASSING = (errors.CoordinatorNotAvailableError, errors.NodeNotReadyError, errors.KafkaConnectionError)


class _Answer(Response):
    API_KEY, API_VERSION = 65, 0
    SCHEMA = Schema(
        ("throttle", Int32),
        (
            "states",
            CompactArray(
                *(("error", Int16), ("name", _TEXT), ("state", _TEXT)),
                *(("timeout", Int32), ("started", Int64), ("producer", Int64), ("epoch", Int16)),
                ("topics", CompactArray(("name", _TEXT), ("partitions", CompactArray(Int32)), tagged_fields=())),
                tagged_fields=(),
            ),
        ),
        tagged_fields=(),
    )


class _Question(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 65, 0, _Answer
    SCHEMA = Schema(("names", CompactArray(_TEXT)), tagged_fields=())


class _Describe(Request[_Question]):
    API_KEY = 65

    def __init__(self, name: str) -> None:
        self._name = name

    def build(self, question: type[_Question]) -> _Question:
        return question([self._name])


async def ends_in_abort(admin: AIOKafkaAdminClient, name: str) -> bool:
    """Whether the last transaction of `name` was aborted, or will be by a fence. It waits for the coordinator.

    Ask before the fence, which erases the answer.
    """
    while True:
        with suppress(*_PASSING):
            coordinator = await admin.find_coordinator(name, TRANSACTION_COORDINATOR)
            try:
                ((error, _, state, *_),) = (await admin._send_request(_Describe(name), coordinator)).states
            except errors.IncompatibleBrokerVersion:
                return False  # Too old to skip markers.
            if not (error and errors.for_code(error).retriable):
                return state in _ABORTED
        await asyncio.sleep(0.1)
