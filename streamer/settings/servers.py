"""How to reach Kafka and Redis."""

from pydantic import SecretStr

from streamer.settings.section import Names, Section


class KafkaConnection(Section):
    bootstrap_servers: Names = ("localhost:9092",)
    """Brokers to ask first, as host:port."""


class RedisSettings(Section):
    url: SecretStr = SecretStr("redis://localhost:6379/0")
    """Where checkpoints and models are kept."""
