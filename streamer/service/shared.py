"""What a worker's partitions have in common."""

from dataclasses import dataclass, field

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from redis.asyncio import Redis

from streamer.monitoring.recorder import Recorder
from streamer.service.history_files import HistoryFiles
from streamer.service.models import Models
from streamer.service.topology import Topology
from streamer.service.turns import Turns
from streamer.settings import Settings
from streamer.storage.offsets import Offsets


@dataclass
class Shared:
    settings: Settings
    admin: AIOKafkaAdminClient
    offsets: Offsets
    producer: AIOKafkaProducer | None
    """Without transactions, one serves all partitions, and sends their batches in one request."""
    redis: Redis
    topology: Topology
    models: Models
    history_files: HistoryFiles | None
    recorder: Recorder
    turns: Turns = field(default_factory=Turns)
    partition_count: int = 1
    """How many this worker holds. Budgets of memory and bandwidth are divided among them."""
    has_transacted: bool = False
    """Once true, a transaction that fails is an outage rather than a broker without them."""
