"""Writes output and commits the input that it answers."""

import asyncio
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.producer.message_accumulator import BatchBuilder

from streamer.settings.serving import KafkaSettings
from streamer.storage.consumer import cancel_for_good
from streamer.storage.kafka import client_options
from streamer.storage.offsets import Position, to_kafka

RECORDS_A_PRODUCER = 1 << 30
"""aiokafka's sequence numbers turn negative at twice this, and the broker refuses them."""

Headers = list[tuple[str, bytes]]


class Parcel(NamedTuple):
    """Messages for one partition."""

    topic: str
    partition: int
    """Taken modulo the topic's count."""
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers] | None = None


class Outlet:
    """One producer. With a transactional `name`, opening it settles and fences the last one of that name.

    aiokafka sends no group generation with a transaction's offsets, so this fence is all that stops a worker that
    was frozen and has lost its partition. Without a name, offsets go through `consumer` and the group fences them.

    After any error the commit is in doubt, and the outlet is of no further use.
    """

    def __init__(self, kafka: KafkaSettings, name: str | None, consumer: AIOKafkaConsumer) -> None:
        self.transactional = name is not None
        self._kafka, self._name, self._consumer = kafka, name, consumer
        self._sent = 0

    async def __aenter__(self) -> Self:
        self._producer = AIOKafkaProducer(
            **client_options(self._kafka),
            transactional_id=self._name,
            transaction_timeout_ms=int(1000 * self._kafka.commit_timeout),
            acks="all",
            max_batch_size=self._kafka.output_bytes,
            retry_backoff_ms=50,
        )
        try:
            async with asyncio.timeout(self._kafka.commit_timeout):
                await self._producer.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        # Apart from this task, since closing a client may swallow a cancellation.
        await asyncio.shield(self._close())

    async def _close(self) -> None:
        """Drop what is unsent: `stop` would retry it for ever. The next outlet aborts an open transaction."""
        await cancel_for_good(self._producer._sender.sender_task)
        self._producer._closed = True
        await self._producer.client.close()

    @property
    def worn_out(self) -> bool:
        return self._sent >= RECORDS_A_PRODUCER

    async def renew(self) -> None:
        """Change producers. This takes the fence back from whoever holds it, so check the committed offset next."""
        await self.__aexit__()
        await self.__aenter__()
        self._sent = 0

    async def commit(self, parcels: Sequence[Parcel], positions: Mapping[TopicPartition, Position]) -> None:
        """The commit order. Offsets never count before the output that answers them is safe."""
        producer, offsets = self._producer, to_kafka(positions)
        # aiokafka retries without end.
        async with asyncio.timeout(self._kafka.commit_timeout):
            # 1. Open the transaction.
            if self.transactional:
                await producer.begin_transaction()
            # 2. Send the output.
            sends = [await self._queue(parcel) for parcel in parcels]
            # 3. Hear of every batch: aiokafka would commit a transaction one of whose batches has failed.
            await asyncio.gather(*itertools.chain(*sends))
            # 4. Commit the offsets, and with them the transaction.
            if self.transactional:
                await producer.send_offsets_to_transaction(offsets, self._kafka.group)
                await producer.commit_transaction()
            elif offsets:
                await self._consumer.commit(offsets)

    async def _queue(self, parcel: Parcel) -> list[asyncio.Future[Any]]:
        producer = self._producer
        partition = parcel.partition % len(await producer.partitions_for(parcel.topic))
        self._sent += len(parcel.values)
        return [await producer.send_batch(batch, parcel.topic, partition=partition) for batch in self._pack(parcel)]

    def _pack(self, parcel: Parcel) -> Iterator[BatchBuilder]:
        now, packed = itertools.repeat(time.time_ns() // 1_000_000), 0
        while packed < len(parcel.values):
            batch = self._producer.create_batch()
            headers = parcel.headers[packed:] if parcel.headers else itertools.repeat([])
            # Straight into the compiled builder, which answers None when full: its wrapper would triple the cost.
            columns = itertools.count(), now, parcel.keys[packed:], parcel.values[packed:], headers
            batch._relative_offset = len(list(itertools.takewhile(bool, map(batch._builder.append, *columns))))
            packed += batch.record_count()
            yield batch
