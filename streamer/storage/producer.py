"""The producer that the daemon writes with."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer

from streamer.settings.serving import KafkaSettings
from streamer.storage.consumer import cancel_for_good
from streamer.storage.kafka import client_options


@asynccontextmanager
async def open_producer(kafka: KafkaSettings, name: str | None = None) -> AsyncIterator[AIOKafkaProducer]:
    """A started producer. With a transactional `name`, starting it ends and fences the last one of that name."""
    producer = AIOKafkaProducer(
        **client_options(kafka),
        transactional_id=name,
        transaction_timeout_ms=int(1000 * kafka.commit_timeout),
        acks="all",
        max_batch_size=kafka.output_bytes,
        retry_backoff_ms=50,
    )
    try:
        async with asyncio.timeout(kafka.commit_timeout):
            await producer.start()
        yield producer
    finally:
        # Apart from this task, since closing a client may swallow a cancellation.
        await asyncio.shield(_close(producer))


async def watch(producer: AIOKafkaProducer) -> None:
    """Raise what kills its sender. Nothing would be sent from then on."""
    await asyncio.shield(producer._sender.sender_task)


async def _close(producer: AIOKafkaProducer) -> None:
    """Drop what is unsent: `stop` would retry it for ever. The next of its name aborts an open transaction."""
    await cancel_for_good(producer._sender.sender_task)
    producer._closed = True
    await producer.client.close()
