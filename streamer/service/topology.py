"""Which topics there are, and which of them must be re-keyed before they are served.

A topic is re-keyed from the moment that its internal topic exists, so all workers agree, and agree after a restart.
"""

import asyncio
import re
import time
from contextlib import suppress

import structlog
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import UnknownTopicOrPartitionError

from streamer.formats.registry import RegistryUnavailable
from streamer.service.intake import outlast_registry
from streamer.service.scatter import why_scattered
from streamer.settings import Settings
from streamer.storage.history import partitions_of
from streamer.storage.topics import ensure_topics, missing_inputs, partition_counts

_LONGEST_BETWEEN_SAMPLES = 600
_NEWS_SECONDS = 10

log = structlog.get_logger()


class Rekeyed(Exception):
    """This topic is no longer to be served directly."""


class Topology:
    def __init__(self, settings: Settings, admin: AIOKafkaAdminClient) -> None:
        self.changed = asyncio.Event()
        self.inputs: dict[str, int] = {}
        """The input topics that exist, with their partition counts."""
        self._settings, self._kafka, self._admin = settings, settings.kafka, admin
        self._internal: dict[str, int] = {}
        self._refreshing, self._judging = asyncio.Lock(), asyncio.Lock()
        self._refreshed = self._changed_at = self._born = time.monotonic()
        self._sample_due: dict[str, float] = {}

    @property
    def subscription(self) -> set[str]:
        return {*self.inputs, *self._internal}

    @property
    def input_partitions(self) -> list[TopicPartition]:
        return partitions_of(self.inputs)

    @property
    def missing(self) -> list[str]:
        if self._kafka.input_pattern:
            return [] if self.inputs else [self._kafka.input_pattern]
        return [topic for topic in self._kafka.input_topic if topic not in self.inputs]

    def count(self, topic: str) -> int:
        if count := self.inputs.get(topic) or self._internal.get(topic):
            return count
        raise UnknownTopicOrPartitionError(topic)

    def is_rekeyed(self, topic: str) -> bool:
        return self._kafka.rekey != "never" and self._kafka.rekeyed(topic) in self._internal

    async def refresh_since(self, moment: float) -> None:
        """Learn the topics as they are at some time after `moment`, and create the outputs that are missing."""
        kafka = self._kafka
        async with self._refreshing:
            if self._refreshed > moment:
                return
            asked, outputs = time.monotonic(), [kafka.output_topic, kafka.dead_letter_topic]
            named = [*kafka.input_topic, *map(kafka.rekeyed, kafka.input_topic), *outputs]
            counts = await partition_counts(self._admin, None if kafka.input_pattern else named)
            inputs = {topic: count for topic, count in counts.items() if re.match(kafka.input_regex, topic)}
            if inputs and not counts.keys() >= set(outputs):
                await ensure_topics(self._admin, dict.fromkeys(outputs, max(inputs.values())))
            internal = {topic: counts[topic] for topic in map(kafka.rekeyed, inputs) if topic in counts}
            # Brokers hear of a new topic one by one. The word of one that is behind must not undo the re-keying.
            if asked < self._changed_at + _NEWS_SECONDS:
                internal = self._internal | internal
            if (inputs, internal) != (self.inputs, self._internal):
                self._change(inputs, internal)
            self._refreshed = asked

    async def explain_missing(self) -> str:
        return " ".join(missing_inputs(self._kafka, await partition_counts(self._admin)))

    async def ensure_judged(self, topic: str) -> None:
        """Raise Rekeyed unless `topic` may be served directly. An empty one is judged again at its first record."""
        if topic not in self._sample_due:
            await outlast_registry(lambda: self._judge(topic, unless_judged=True))
        if self.is_rekeyed(topic):
            raise Rekeyed

    async def judge_again(self) -> None:
        """Ever more rarely. A few first records cannot show that keys scatter a stream."""
        for topic, due in list(self._sample_due.items()):
            if due < time.monotonic():
                with suppress(RegistryUnavailable):
                    await self._judge(topic, unless_judged=False)

    def _change(self, inputs: dict[str, int], internal: dict[str, int]) -> None:
        self.inputs, self._internal, self._changed_at = inputs, internal, time.monotonic()
        self.changed.set()

    async def _judge(self, topic: str, unless_judged: bool) -> None:
        async with self._judging:
            if unless_judged and topic in self._sample_due:
                return
            reason = await self._reason_to_rekey(topic)
            if reason:
                internal = self._kafka.rekeyed(topic)
                log.warning("Re-keying a topic by stream", topic=topic, into=internal, because=reason)
                created = await ensure_topics(self._admin, {internal: self.count(topic)})
                self._change(self.inputs, self._internal | created)
            if reason is not None:
                now = time.monotonic()
                self._sample_due[topic] = now + min(now - self._born, _LONGEST_BETWEEN_SAMPLES)

    async def _reason_to_rekey(self, topic: str) -> str | None:
        """Empty where there is none, and None where it is too soon to say."""
        if topic not in self.inputs or self._kafka.rekey == "never" or self.is_rekeyed(topic):
            return ""
        if self._kafka.rekey == "always":
            return "kafka.rekey is always"
        return await why_scattered(self._settings, topic, self.inputs[topic]) if self.inputs[topic] > 1 else ""
