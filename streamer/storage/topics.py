"""Outputs are created where the cluster allows it. Inputs never are."""

import asyncio
import difflib
from collections.abc import Iterable, Mapping

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import IncompatibleBrokerVersion, NoError, TopicAlreadyExistsError, for_code

from streamer.errors import StreamerError

_BROKERS_DEFAULT = -1
_APPEARS_WITHIN = 15


async def partition_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    """Every topic that this user may see. Asking for one by name could create it."""
    topics = await admin.describe_topics()
    return {
        topic["topic"]: len(topic["partitions"]) for topic in topics if topic["partitions"] and not topic["is_internal"]
    }


def explain_missing_input(topic: str, existing: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(topic, list(existing), n=3, cutoff=0.3)
    hint = f"The nearest that do: {', '.join(nearest)}. " if nearest else ""
    return (
        f"The input topic {topic} does not exist. {hint}"
        "Set kafka.input_topic, create the topic, or let this user describe it."
    )


async def ensure_topics(admin: AIOKafkaAdminClient, wanted: Mapping[str, int]) -> dict[str, int]:
    """Create those of the `wanted` topics that are missing, with that many partitions. Returns how many each has.

    Raises StreamerError, saying which to create, where the cluster refuses.
    """
    existing = await partition_counts(admin)
    missing = {topic: partitions for topic, partitions in wanted.items() if topic not in existing}
    if missing and (refusal := await explain_refused_creation(admin, missing, create=True)):
        raise StreamerError(refusal)
    async with asyncio.timeout(_APPEARS_WITHIN):
        while not existing.keys() >= wanted.keys():
            await asyncio.sleep(0.05)
            existing = await partition_counts(admin)
    return {topic: existing[topic] for topic in wanted}


async def explain_refused_creation(admin: AIOKafkaAdminClient, topics: Mapping[str, int], create: bool) -> str | None:
    """Ask the cluster to create `topics`, or only whether it would."""
    new = [
        NewTopic(topic, partitions, _BROKERS_DEFAULT, replica_assignments={}) for topic, partitions in topics.items()
    ]
    try:
        # Errors come back in the answer; none is raised.
        answers = (await admin.create_topics(new, validate_only=not create)).topic_errors
        errors = {topic: for_code(code) for topic, code, *_ in answers}
        refused = {
            topic: error.message for topic, error in errors.items() if error not in (NoError, TopicAlreadyExistsError)
        }
    except IncompatibleBrokerVersion:
        refused = dict.fromkeys(topics, "the broker has no CreateTopics")
    listed = ", ".join(f"{topic} with {topics[topic]} partition(s) ({why})" for topic, why in refused.items())
    return f"Kafka will not let this user create topics. Create them yourself: {listed}." if refused else None
