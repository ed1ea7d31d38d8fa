"""Settings of the daemon."""

from typing import Literal

from streamer.settings.section import Names, Section
from streamer.settings.servers import KafkaConnection


class KafkaSettings(KafkaConnection):
    group: str = "streamer"
    """The consumer group. It also prefixes every Redis key."""
    input_topic: Names = ("readings",)
    """The topic or topics to read."""
    output_topic: str = "forecasts"
    """Where forecasts go."""
    dead_letter_topic: str = "readings.dead"
    """Where refused messages go."""
    start: Literal["latest", "earliest"] = "latest"
    """A new group primes on what the topic holds (`latest`) or forecasts all of it (`earliest`)."""
    delivery: Literal["exactly_once", "at_least_once"] = "exactly_once"
    """Whether output and offsets are committed in one transaction."""


class StateSettings(Section):
    """Priming and checkpoints."""
