"""Writes output and commits the input that it answers."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple, Self

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import IllegalOperation
from aiokafka.producer.message_accumulator import BatchBuilder

from streamer.settings.serving import KafkaSettings
from streamer.storage.offsets import Offsets, Position, to_kafka
from streamer.storage.producer import open_producer
from streamer.storage.transactions import ends_in_abort

RECORDS_A_PRODUCER = 1 << 30
"""aiokafka's sequence numbers turn negative at twice this, and the broker refuses them."""

_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.004, 0.2

Headers = list[tuple[str, bytes]]


class NotCarriedOut(TimeoutError):
    """Kafka accepted a transaction, and its offsets never showed."""


class Parcel(NamedTuple):
    """Messages for one partition."""

    topic: str
    partition: int
    """Taken modulo the topic's count."""
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers] | None = None


class Outlet:
    """With a transactional `name` it has a producer of its own, which fences the last one of that name.

    aiokafka sends no group generation with a transaction's offsets, so this fence is all that stops a worker that
    was frozen and has lost its partition. Without a name, output goes through the `plain` producer, and offsets
    through `consumer`, where the group fences them.

    Kafka 4.3.0 and 4.4.0 skip a transaction's markers on partitions that have no leader just then (KAFKA-20734), as
    when a lone broker stops. What it wrote stays open, and shares the fate of the next transaction of that name. So no
    transaction, which might be aborted, begins until the last one's offsets show, and `settle` ends what was left
    open as it should have ended.

    After any error the commit is in doubt, and the outlet is of no further use.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        name: str | None,
        offsets: Offsets,
        consumer: AIOKafkaConsumer,
        plain: AIOKafkaProducer | None,
    ) -> None:
        self.transactional = name is not None
        self._kafka, self._name, self._offsets, self._consumer = kafka, name, offsets, consumer
        self._producer: AIOKafkaProducer = plain
        self._opened = AsyncExitStack()
        self._sent, self._follows_abort = 0, False
        self._shown: dict[TopicPartition, Position] = {}
        self._unconfirmed: list[TopicPartition] = []

    async def __aenter__(self) -> Self:
        if self._name:
            async with asyncio.timeout(self._kafka.commit_timeout):
                self._follows_abort = await ends_in_abort(self._offsets.admin, self._name)
            self._producer = await self._opened.enter_async_context(open_producer(self._kafka, self._name))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._opened.aclose()

    @property
    def worn_out(self) -> bool:
        return self.transactional and self._sent >= RECORDS_A_PRODUCER

    async def renew(self) -> None:
        """Change producers. This takes the fence back from whoever holds it, so check the committed offset next."""
        await self.__aexit__()
        await self.__aenter__()
        self._sent = 0

    async def settle(
        self, inputs: Collection[TopicPartition], outputs: Collection[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        """Call it first. Returns the final word on what is committed of `inputs`, whose answers go to `outputs`."""
        self._shown = await self._offsets.read_settled(inputs)
        if self.transactional and any(position.begun for position in self._shown.values()):
            # These write nothing but their markers. The second cannot begin until the first has taken effect.
            for _ in range(2):
                await self.begin(outputs)
                async with self._attempt():
                    producer = self._producer
                    await (producer.abort_transaction if self._follows_abort else producer.commit_transaction)()
            self._shown = await self._offsets.read(inputs)
        return self._shown

    async def confirm(self) -> None:
        """Wait until the last commit has taken effect, which is a moment after it was accepted."""
        deadline, pause = time.monotonic() + self._kafka.commit_timeout, _FIRST_LOOK_SECONDS
        while self._unconfirmed:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LAST_LOOK_SECONDS)
            shown = await self._offsets.read(self._unconfirmed)
            if any(shown.get(partition) != self._shown.get(partition) for partition in self._unconfirmed):
                self._shown, self._unconfirmed = self._shown | shown, []
            elif time.monotonic() > deadline:
                raise NotCarriedOut

    async def begin(self, outputs: Iterable[TopicPartition]) -> None:
        """Open the next commit's transaction ahead of it, which spares the commit two of its five requests."""
        producer = self._producer
        await self.confirm()
        async with self._attempt():
            await producer.begin_transaction()
            # The group first: if this is cut short and aborted, offsets left open must not outlive their output.
            while not await producer._sender._do_add_offsets_to_txn(self._kafka.group):
                pass
            for output in outputs:
                producer._txn_manager.maybe_add_partition_to_txn(await self._place(*output))

    async def commit(self, parcels: Sequence[Parcel], positions: Mapping[TopicPartition, Position]) -> None:
        """The commit order. Offsets never count before the output that answers them is safe."""
        producer, offsets = self._producer, to_kafka(positions)
        await self.confirm()
        async with self._attempt():
            # 1. Open the transaction.
            if self.transactional and not producer._txn_manager.is_in_transaction():
                await producer.begin_transaction()
            # 2. Send the output.
            sends = [await self._queue(parcel) for parcel in parcels]
            # 3. Hear of every batch: aiokafka would commit a transaction one of whose batches has failed.
            await asyncio.gather(*itertools.chain(*sends))
            # 4. Commit the offsets, and with them the transaction.
            if self.transactional:
                await producer.send_offsets_to_transaction(offsets, self._kafka.group)
                await producer.commit_transaction()
                self._unconfirmed = [tp for tp, position in positions.items() if position != self._shown.get(tp)]
            elif offsets:
                await self._consumer.commit(offsets)

    @asynccontextmanager
    async def _attempt(self) -> AsyncIterator[None]:
        try:
            # aiokafka retries without end.
            async with asyncio.timeout(self._kafka.commit_timeout):
                yield
        except (AssertionError, IllegalOperation):
            # That is all it says of a transaction that has failed in the background, as when it was fenced.
            if self.transactional and (ended := self._producer._txn_manager.wait_for_transaction_end()).done():
                ended.result()
            raise

    async def _place(self, topic: str, number: int) -> TopicPartition:
        return TopicPartition(topic, number % len(await self._producer.partitions_for(topic)))

    async def _queue(self, parcel: Parcel) -> list[asyncio.Future[Any]]:
        topic, number = await self._place(parcel.topic, parcel.partition)
        self._sent += len(parcel.values)
        return [await self._producer.send_batch(batch, topic, partition=number) for batch in self._pack(parcel)]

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
