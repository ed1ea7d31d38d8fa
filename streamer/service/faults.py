"""Tells a fault in the set-up, which stops the daemon with its remedy, from an outage, which it waits out."""

import asyncio
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient

from streamer.errors import StreamerError
from streamer.settings.serving import KafkaSettings
from streamer.storage.transactions import TRANSACTION_COORDINATOR

_RIGHTS = "Give this user the rights that docs/connecting.md lists."
_GO_WITHOUT = "set kafka.delivery to at_least_once, and key the input by stream: re-keying needs transactions too."
_TOO_LARGE = "Lower kafka.output_bytes to under the output topics' max.message.bytes."
_REMEDIES: dict[type[BaseException], str] = {
    errors.TopicAuthorizationFailedError: _RIGHTS,
    errors.GroupAuthorizationFailedError: _RIGHTS,
    errors.ClusterAuthorizationFailedError: _RIGHTS,
    errors.TransactionalIdAuthorizationFailed: f"{_RIGHTS} Or set kafka.delivery to at_least_once.",
    errors.MessageSizeTooLargeError: _TOO_LARGE,
    errors.RecordListTooLargeError: _TOO_LARGE,
    errors.InvalidSessionTimeoutError: "Set kafka.session_timeout within the broker's group.*.session.timeout.ms.",
    errors.InvalidTransactionTimeout: "Lower kafka.commit_timeout to the broker's transaction.max.timeout.ms.",
    errors.InconsistentGroupProtocolError: "Another kind of consumer uses this group. Choose another kafka.group.",
}


class InDoubt(Exception):
    """What is in memory may not be what the committed offset stands for."""


def cause_of(error: BaseException) -> BaseException:
    """aiokafka wraps what its background tasks raise."""
    return cause_of(error.__cause__) if type(error) is errors.KafkaError and error.__cause__ else error


def report_unless_heard(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """For the event loop. aiokafka sets one error on many futures, and the loop would log each that nobody awaits."""
    if not (isinstance(context.get("exception"), errors.KafkaError) and "never retrieved" in context["message"]):
        loop.default_exception_handler(context)


def raise_if_lasting(error: BaseException, kafka: KafkaSettings) -> None:
    if remedy := _REMEDIES.get(type(cause := cause_of(error))):
        raise StreamerError(f"Kafka refused a request for group {kafka.group} ({cause}). {remedy}") from None


async def raise_if_without_transactions(
    error: Exception, admin: AIOKafkaAdminClient, kafka: KafkaSettings, transactional_id: str
) -> None:
    """A producer has failed to start. If the broker serves the group but will not coordinate it, it never will."""
    raise_if_lasting(error, kafka)
    cause = cause_of(error)
    await admin.find_coordinator(kafka.group)
    if not isinstance(cause, errors.IncompatibleBrokerVersion | errors.UnsupportedVersionError):
        try:
            await admin.find_coordinator(transactional_id, TRANSACTION_COORDINATOR)
        except errors.BrokerResponseError as refusal:
            cause = refusal
        else:
            return
    raise StreamerError(
        f"This Kafka offers no transactions ({type(cause).__name__}). On fewer than three brokers, lower their "
        f"transaction.state.log.replication.factor and transaction.state.log.min.isr. Otherwise {_GO_WITHOUT}"
    ) from None


def without_effect() -> StreamerError:
    """For a partition whose very first transaction was not carried out, as on some imitations of Kafka."""
    return StreamerError(f"This Kafka accepts transactions but does not carry them out, so {_GO_WITHOUT}")
