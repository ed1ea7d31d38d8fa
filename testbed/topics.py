"""Reads and writes topics from outside, with a client that shares no code with the daemon's."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import aiokafka.admin
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from testbed.process import wait_for


@dataclass(frozen=True, slots=True)
class Record:
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes]
    partition: int
    offset: int
    timestamp: int

    def json(self) -> Any:
        return json.loads(self.value)


class Topics:
    """Every call blocks until it is done. Reads see committed records only."""

    def __init__(self, address: str):
        self.address = address
        self._options = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self._options)

    def partitions(self) -> dict[str, int]:
        """How many partitions each topic has."""
        return {name: len(topic.partitions) for name, topic in self.admin.list_topics(timeout=60).topics.items()}

    def create(self, topic: str, partitions: int = 1, config: Mapping[str, str] = {}) -> str:
        self.admin.create_topics([NewTopic(topic, partitions, config=dict(config))])[topic].result()
        wait_for(lambda: self.partitions().get(topic) == partitions, f"topic {topic}")
        return topic

    def grow(self, topic: str, partitions: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        wait_for(lambda: self.partitions().get(topic) == partitions, f"the new partitions of {topic}")

    def delete(self, *topics: str) -> None:
        for deletion in self.admin.delete_topics(list(topics)).values():
            deletion.result()

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        """Through aiokafka: confluent-kafka frees the list that this call is given, which can crash the interpreter."""

        async def delete() -> None:
            admin = aiokafka.admin.AIOKafkaAdminClient(bootstrap_servers=self.address)
            await admin.start()
            try:
                place = aiokafka.TopicPartition(topic, partition)
                await admin.delete_records({place: aiokafka.admin.RecordsToDelete(before)})
            finally:
                await admin.close()

        asyncio.run(delete())

    def producer(self, options: Mapping[str, Any] = {}) -> Producer:
        return Producer({**self._options, "enable.idempotence": True, **options})

    def produce(self, topic: str, messages: Iterable[Any], options: Mapping[str, Any] = {}, **record: Any) -> None:
        """Send bytes as they are, and anything else as JSON, keyed by its `stream` if it has one.

        `record` sets `key`, `partition`, `timestamp` or `headers` on them all; `options` are librdkafka's.
        """
        # Without idempotence there is no wait for a producer id, and one request at a time keeps the order.
        producer = self.producer({"enable.idempotence": False, "max.in.flight": 1, **options})
        failures = []
        for message in messages:
            key = message.get("stream") if isinstance(message, dict) else None
            value = message if isinstance(message, bytes | None) else json.dumps(message)
            while len(producer) > 50_000:
                producer.poll(0.05)
            fields = {"key": None if key is None else str(key), **record}
            producer.produce(topic, value, on_delivery=lambda error, _: error and failures.append(error), **fields)
        if producer.flush(120) or failures:
            raise ConnectionError(f"Not every message reached {topic}: {failures[:1]}")

    def consume(self, topic: str, count: int | None = None, timeout: float = 120) -> list[Record]:
        """All that the topic holds, in each partition's order, once that is at least `count` records."""
        return self.consume_until(topic, lambda records: len(records) >= (count or 0), timeout)

    def consume_json(self, topic: str, count: int | None = None, timeout: float = 120) -> list[Any]:
        return [record.json() for record in self.consume(topic, count, timeout)]

    def consume_until(self, topic: str, enough: Callable[[list[Record]], Any], timeout: float = 120) -> list[Record]:
        deadline = time.monotonic() + timeout
        partitions = wait_for(lambda: self.partitions().get(topic), f"topic {topic}", timeout)
        own = {"group.id": "testbed", "enable.auto.commit": False, "enable.partition.eof": True}
        consumer = Consumer({**self._options, **own, "isolation.level": "read_committed", "fetch.wait.max.ms": 50})
        records: list[Record] = []
        at_end: set[int] = set()
        try:
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partitions)])
            while len(at_end) < partitions or not enough(records):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{topic} has {len(records)} records after {timeout:g} s, which is not enough")
                for message in consumer.consume(10_000, 0.1):
                    if (error := message.error()) is None:
                        at_end.discard(message.partition())
                        records.append(_record(message))
                    elif error.code() == error._PARTITION_EOF:
                        at_end.add(message.partition())
        finally:
            consumer.close()
        return records


def _record(message: Any) -> Record:
    headers = dict(message.headers() or ())
    return Record(
        message.key(), message.value(), headers, message.partition(), message.offset(), message.timestamp()[1]
    )
