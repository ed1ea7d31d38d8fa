"""Outputs are created where the cluster allows it. Inputs never are."""

import asyncio
import difflib
import re
from collections.abc import Collection, Iterable, Mapping

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import NoError, TopicAlreadyExistsError, for_code
from aiokafka.protocol.metadata import MetadataRequest

from streamer.errors import StreamerError
from streamer.settings.serving import KafkaSettings

_BROKERS_DEFAULT = -1
_APPEARS_WITHIN = 15


async def partition_counts(admin: AIOKafkaAdminClient, names: Collection[str] | None = None) -> dict[str, int]:
    """Those of `names` that exist and that this user may see; without `names`, all such topics."""
    # `describe_topics` would let the broker create the topics that it names.
    request = MetadataRequest(None if names is None else list(names), allow_auto_topic_creation=False)
    topics = (await admin._send_request(request)).topics
    return {name: len(partitions) for _, name, internal, partitions in topics if partitions and not internal}


def missing_inputs(kafka: KafkaSettings, existing: Collection[str]) -> list[str]:
    """A message for each input that is not among the `existing` topics."""
    if not kafka.input_pattern:
        return [_explain_missing(topic, existing) for topic in kafka.input_topic if topic not in existing]
    if any(re.match(kafka.input_regex, topic) for topic in existing):
        return []
    return [f"No topic matches kafka.input_pattern.{_nearest(kafka.input_pattern, existing)}"]


def _explain_missing(topic: str, existing: Iterable[str]) -> str:
    remedy = "Set kafka.input_topic, create the topic, or let this user describe it."
    return f"The input topic {topic} does not exist.{_nearest(topic, existing)} {remedy}"


def _nearest(name: str, existing: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(existing), n=3, cutoff=0.3)
    return f" The nearest that exist: {', '.join(nearest)}." if nearest else ""


async def ensure_topics(admin: AIOKafkaAdminClient, wanted: Mapping[str, int]) -> dict[str, int]:
    """Create those of the `wanted` topics that are missing, with that many partitions. Returns how many each has."""
    existing = await partition_counts(admin, wanted)
    if missing := {topic: partitions for topic, partitions in wanted.items() if topic not in existing}:
        await create_topics(admin, missing)
    async with asyncio.timeout(_APPEARS_WITHIN):
        while not existing.keys() >= wanted.keys():
            await asyncio.sleep(0.05)
            existing = await partition_counts(admin, wanted)
    return {topic: existing[topic] for topic in wanted}


async def create_topics(admin: AIOKafkaAdminClient, topics: Mapping[str, int], dry_run: bool = False) -> None:
    """Raises StreamerError, saying which to create, where the cluster refuses."""
    cluster = await admin.describe_cluster()
    if any(broker["node_id"] == cluster["controller_id"] for broker in cluster["brokers"]):
        new = [NewTopic(topic, count, _BROKERS_DEFAULT, replica_assignments={}) for topic, count in topics.items()]
        # Errors come back in the answer; none is raised.
        answers = (await admin.create_topics(new, validate_only=dry_run)).topic_errors
        errors = {topic: for_code(code) for topic, code, *_ in answers}
    else:
        # Stand-ins for Kafka, such as librdkafka's, have no controller. They make a topic when asked about it.
        answers = [] if dry_run else await admin.describe_topics(list(topics))
        errors = {answer["topic"]: for_code(answer["error_code"]) for answer in answers}
    if refused := [
        f"{topic} with {topics[topic]} partition(s) ({error.message})"
        for topic, error in errors.items()
        if error not in (NoError, TopicAlreadyExistsError)
    ]:
        raise StreamerError(f"Kafka refuses to create topics. Create them yourself: {', '.join(refused)}.")
