"""Settings of the daemon."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from streamer.settings.section import Duration, Names, Section
from streamer.settings.servers import KafkaConnection


def _topic_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,249}", name, re.ASCII):
        raise ValueError("a topic's name has only letters, digits, dots, dashes and underscores")
    return name


Topic = Annotated[str, AfterValidator(_topic_name)]


class KafkaSettings(KafkaConnection):
    group: str = Field("streamer", pattern=r"^[A-Za-z0-9._-]{1,100}$")
    """The consumer group. It also prefixes every Redis key, transactional id and internal topic."""
    input_topic: Names = Field(("readings",), min_length=1)
    """The topic or topics to read."""
    input_pattern: str | None = None
    """A regular expression that takes the place of `input_topic`. It must match a topic's whole name."""
    output_topic: Topic = "forecasts"
    """Where forecasts go."""
    dead_letter_topic: Topic = "readings.dead"
    """Where refused messages go."""
    start: Literal["latest", "earliest"] = "latest"
    """A new group primes on what the topic holds (`latest`) or forecasts all of it (`earliest`)."""
    delivery: Literal["exactly_once", "at_least_once"] = "exactly_once"
    """Whether output and offsets are committed in one transaction."""
    rekey: Literal["auto", "always", "never"] = "auto"
    """Whether to gather each stream on one partition of an internal topic. `auto` does where a sample calls for it."""
    rekey_wait: Duration = 0.2
    """How long re-keying holds a record, for earlier ones that are still on their way to other partitions."""
    commit_interval: Duration = 0.05
    """A partition makes at most one transaction in each such interval. Longer costs latency and saves CPU."""
    commit_timeout: Duration = 30.0
    """How long a commit may take before its partition is recovered."""
    session_timeout: Duration = 10.0
    """How long a worker may be silent before its partitions go to others."""
    discovery_interval: Duration = 10.0
    """How often to look for new topics and partitions."""
    output_bytes: int = Field(1_000_000, ge=4096)
    """The largest message or batch that is written. Keep it under the output topics' `max.message.bytes`."""

    @model_validator(mode="after")
    def _topics_fit(self) -> Self:
        for name in self.input_topic:
            _topic_name(name)
        if self.output_topic == self.dead_letter_topic:
            raise ValueError("output_topic and dead_letter_topic are the same; give each a topic of its own")
        if not self.input_pattern and {self.output_topic, self.dead_letter_topic} & set(self.input_topic):
            raise ValueError("streamer would read its own output; take the output topics out of input_topic")
        try:
            re.compile(self.input_pattern or "")
            re.compile(self.input_regex)
        except re.error as error:
            raise ValueError(f"input_pattern is not a regular expression ({error.msg})") from None
        return self

    @property
    def input_regex(self) -> str:
        """Matches, from a name's start, the input topics: never streamer's own topics, nor Kafka's."""
        if not self.input_pattern:
            return f"(?:{'|'.join(map(re.escape, self.input_topic))})$"
        own = f"{re.escape(self.output_topic)}$|{re.escape(self.dead_letter_topic)}$"
        return rf"(?!__|{own}|.*\.rekeyed\.)(?:{self.input_pattern})$"

    def rekeyed(self, topic: str) -> str:
        """The internal topic that `topic` is re-keyed into."""
        return f"{self.group}.rekeyed.{topic}"

    def source(self, topic: str) -> str:
        """The input topic that `topic` is, or was re-keyed from."""
        return topic.removeprefix(self.rekeyed(""))


class StateSettings(Section):
    """Priming and checkpoints."""

    prime_records: int = Field(5_000_000, ge=0)
    """The most records of a topic's history that priming reads, shared among its partitions."""
    history_files: Names = ()
    """Files of earlier readings. A stream is primed on its rows when its first record arrives."""
    checkpoint_every: Duration = 5.0
    """The least time between a partition's checkpoints."""
    checkpoint_rate: float = Field(16.0, gt=0)
    """Megabytes a second that a worker's checkpoints may average. A large fleet's are spaced out to keep to it."""
    redis_wait: Duration = 30.0
    """How long a partition waits for a Redis that is down before it rebuilds its state from the topic."""
