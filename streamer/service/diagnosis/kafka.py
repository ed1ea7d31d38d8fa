"""Checks the brokers, the topics and this user's rights."""

import re
from collections.abc import AsyncIterator

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import IncompatibleBrokerVersion, TransactionalIdAuthorizationFailed

from streamer.errors import StreamerError
from streamer.service.diagnosis.findings import Finding, counted
from streamer.settings.serving import KafkaSettings
from streamer.storage.kafka import KAFKA_ERRORS, connect_admin
from streamer.storage.permissions import Coordinator, Operation, find_coordinator, forbidden_topics, may_join
from streamer.storage.topics import create_topics, missing_inputs, partition_counts


async def check_kafka(kafka: KafkaSettings, readable: list[str]) -> AsyncIterator[Finding]:
    """Fills `readable` with the input topics, if all that exist may be read."""
    try:
        async with connect_admin(kafka) as admin:
            yield await _check_brokers(admin, kafka)
            existing = await partition_counts(admin)
            inputs = {topic: count for topic, count in existing.items() if re.match(kafka.input_regex, topic)}
            outputs = (kafka.output_topic, kafka.dead_letter_topic)
            for topic, count in inputs.items():
                yield Finding("topics", "ok", f"Input {topic} has {counted(count, 'partition')}.")
            for message in missing_inputs(kafka, existing):
                yield Finding("topics", "failed", message)
            for topic in outputs:
                yield await _check_output(admin, topic, existing.get(topic), max(inputs.values(), default=1))
            unreadable = await forbidden_topics(admin, inputs, Operation.READ)
            unwritable = await forbidden_topics(admin, existing.keys() & outputs, Operation.WRITE)
            readable += () if unreadable else inputs
            async for finding in _check_rights(admin, kafka, unreadable, unwritable):
                yield finding
    except StreamerError as error:
        yield Finding("kafka", "failed", str(error))
    except KAFKA_ERRORS as error:
        yield Finding("kafka", "failed", f"Kafka stopped answering ({error!r}). Check the brokers' logs.")


async def _check_brokers(admin: AIOKafkaAdminClient, kafka: KafkaSettings) -> Finding:
    # The bootstrap servers only name the brokers, at addresses that may be out of reach from here.
    brokers = admin._client.cluster.brokers()
    if silent := [f"{broker.host}:{broker.port}" for broker in brokers if not await admin._client.ready(broker.nodeId)]:
        raise StreamerError(
            f"Kafka names brokers that cannot be reached from here: {', '.join(silent)}. "
            "Mend their advertised.listeners, or use a listener that is meant for this network."
        )
    security = ("TLS" if kafka.uses_tls else "no TLS") + (f", {kafka.sasl.mechanism}" if kafka.sasl.mechanism else "")
    return Finding(
        "kafka", "ok", f"{counted(len(brokers), 'broker')} at {', '.join(kafka.bootstrap_servers)}: {security}."
    )


async def _check_output(admin: AIOKafkaAdminClient, topic: str, partitions: int | None, wanted: int) -> Finding:
    if partitions:
        return Finding("topics", "ok", f"Output {topic} has {counted(partitions, 'partition')}.")
    try:
        await create_topics(admin, {topic: wanted}, dry_run=True)
    except StreamerError as error:
        return Finding("topics", "failed", str(error))
    return Finding("topics", "ok", f"Output {topic} will be created.")


async def _check_rights(
    admin: AIOKafkaAdminClient, kafka: KafkaSettings, unreadable: list[str], unwritable: list[str]
) -> AsyncIterator[Finding]:
    lacking = [f"Read on topic {topic}" for topic in unreadable]
    lacking += [f"Write on topic {topic}" for topic in unwritable]
    try:
        if not await may_join(admin, kafka.group):
            lacking.append(f"Read on group {kafka.group}")
    except TimeoutError:
        text = "No broker coordinates groups. A lone broker needs offsets.topic.replication.factor=1."
        yield Finding("kafka", "failed", text)
    try:
        if kafka.delivery == "exactly_once":
            await find_coordinator(admin, f"{kafka.group}:check", Coordinator.TRANSACTION)
    except TransactionalIdAuthorizationFailed:
        lacking.append(f"Write on transactional ids that begin with {kafka.group}:")
    except (TimeoutError, IncompatibleBrokerVersion):
        text = (
            "No broker coordinates transactions. A lone broker needs transaction.state.log.replication.factor=1 and "
            "transaction.state.log.min.isr=1. Where there are no transactions, set kafka.delivery to at_least_once."
        )
        yield Finding("kafka", "failed", text)
    for right in lacking:
        yield Finding("permissions", "failed", f"This user needs {right}.")
    if not lacking:
        yield Finding("permissions", "ok", f"Kafka denies nothing that group {kafka.group} needs.")
