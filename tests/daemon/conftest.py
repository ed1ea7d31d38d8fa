import asyncio
import itertools
from contextlib import suppress

import psutil
import pytest
from aiokafka import TopicPartition
from confluent_kafka import KafkaException

from streamer.settings.loading import build_settings
from streamer.storage.checkpoints import Checkpoint
from streamer.storage.redis import REDIS_ERRORS, connect_redis
from testbed.audit import audit
from testbed.fleet import Fleet, Group
from testbed.forked import ForkedDaemon
from testbed.topics import Topics

BRISK = {
    "kafka.session_timeout": "3s",
    "kafka.discovery_interval": "500ms",
    "state.checkpoint_every": "300ms",
}


def unless_away(ask):
    """Its answer, or None from a server that is starting or changing leaders."""
    with suppress(KafkaException, *REDIS_ERRORS):
        return ask()
    return None


class Plant:
    """A fleet on its topic, and the workers that serve it."""

    def __init__(self, config, folder, partitions, streams, direct_address):
        self.config, self.folder, self.workers = BRISK | config, folder, []
        self.settings = build_settings(self.config)
        self.kafka = self.settings.kafka
        self.topics = Topics(direct_address or self.config["kafka.bootstrap_servers"])
        self.topic = self.topics.create(self.kafka.input_topic[0], partitions)
        self.fleet = Fleet(self.topics, self.topic, streams)
        self.group = Group(self.topics, self.kafka.group, self.topic)

    def start(self, overrides=None, *, after="", wait=True):
        """A new worker, which first runs the Python in `after`."""
        log_file = self.folder / f"worker-{len(self.workers) + 1}.log"
        self.workers.append(ForkedDaemon(self.config | (overrides or {}), log_file, after))
        return self.workers[-1].start(wait)

    def serve(self, count=0):
        """Send `count` readings, and wait until the newest living worker's group has answered all there are.

        The offsets may show before the output does, and before the worker has counted it: wait for those too.
        """
        if count:
            self.fleet.send(count)
        worker = next(worker for worker in reversed(self.workers) if worker.running)
        ends = worker.wait_until(lambda: unless_away(self.group.ends), "the input's offsets")
        worker.wait_until(lambda: unless_away(lambda: self.group.has_reached(ends)), "every reading's outcome")

    def checkpoint(self, worker):
        worker.wait_until(
            lambda: worker.ready() and worker.metric("streamer_checkpoint_age_seconds") == 0, "a checkpoint"
        )
        # The age is zero from the last row on, and the header follows that.
        worker.wait_until(lambda: unless_away(self._headers_are_current), "the checkpoint's header")

    def _headers_are_current(self):
        async def compare(offsets):
            async with connect_redis(self.settings.redis) as redis:
                partitions = (TopicPartition(self.topic, number) for number in range(len(offsets)))
                headers = [await Checkpoint(redis, self.kafka.group, partition).header() for partition in partitions]
            return [header and header.offset for header in headers] == offsets

        return asyncio.run(compare(self.group.committed()))

    def is_frozen(self, worker):
        return psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED

    def forecasts(self, count=None):
        return self.topics.consume_json(self.kafka.output_topic, count)

    def audit(self, *models, **bounds):
        verdict = audit(self.topics, self.settings, models, **bounds)
        assert verdict.readings
        return verdict


@pytest.fixture
def make_plant(config, tmp_path):
    """`make_plant({"redis.url": ...}, partitions=2)`. A worker that logs a traceback fails the test."""
    plants, numbers = [], itertools.count()

    def make(overrides=None, partitions=2, streams=20, direct_address=None):
        folder = tmp_path / f"plant-{next(numbers)}"
        plants.append(Plant(config | (overrides or {}), folder, partitions, streams, direct_address))
        return plants[-1]

    yield make
    workers = [worker for plant in plants for worker in plant.workers]
    for worker in workers:
        worker.kill()
        print(f"--- {worker.log_file}\n{worker.log[-6000:]}")
    assert not [worker.log_file for worker in workers if "\nTraceback" in worker.log]


@pytest.fixture
def plant(make_plant):
    return make_plant()
