"""What one would otherwise write: `python -m testbed.bench.peers NAME KAFKA REDIS_URL INPUT OUTPUT CHANNELS FOLDER`.

Each peer with a model runs one 64-unit LSTM cell a reading, with random weights, and keeps its state by key. All are
at least once, and none makes a band.
"""

import asyncio
import sys
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np
import torch
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from quixstreams import Application, State
from redis.asyncio import Redis

UNITS = 64
NO_STATE = bytes(2 * UNITS * 4)


class Job(NamedTuple):
    kafka: str
    redis: str
    source: str
    sink: str
    channels: list[str]
    folder: str


def quix(job: Job, step: Callable[[list[float], bytes], tuple[list[float], bytes]]) -> None:
    def forecast(reading: dict, state: State) -> dict:
        values, memory = step([reading[name] for name in job.channels], state.get_bytes("lstm", NO_STATE))
        state.set_bytes("lstm", memory)
        return answer(reading, job.channels, values)

    app = Application(
        job.kafka,
        consumer_group=job.sink,
        auto_offset_reset="earliest",
        state_dir=job.folder,
        producer_extra_config={"linger.ms": 100},
    )
    app.dataframe(app.topic(job.source)).apply(forecast, stateful=True).to_topic(app.topic(job.sink))
    app.run()


def quix_torch(job: Job) -> None:
    cell, head = torch.nn.LSTMCell(len(job.channels), UNITS), torch.nn.Linear(UNITS, len(job.channels))

    def step(values: list[float], memory: bytes) -> tuple[list[float], bytes]:
        before = torch.frombuffer(bytearray(memory), dtype=torch.float32).view(2, 1, UNITS)
        hidden, carry = cell(torch.tensor([values]), before.unbind())
        return head(hidden).tolist()[0], hidden.numpy().tobytes() + carry.numpy().tobytes()

    quix(job, step)


def quix_numpy(job: Job) -> None:
    rng, width = np.random.default_rng(0), len(job.channels)
    weights, bias, head = (
        rng.normal(0, 0.1, shape).astype(np.float32)
        for shape in ((width + UNITS, 4 * UNITS), 4 * UNITS, (UNITS, width))
    )

    def step(values: list[float], memory: bytes) -> tuple[list[float], bytes]:
        before = np.frombuffer(memory, np.float32)
        gates = np.concatenate((np.array(values, np.float32), before[:UNITS])) @ weights + bias
        opened = 1 / (1 + np.exp(-gates[: 3 * UNITS]))
        carry = opened[:UNITS] * before[UNITS:] + opened[UNITS : 2 * UNITS] * np.tanh(gates[3 * UNITS :])
        hidden = opened[2 * UNITS :] * np.tanh(carry)
        return (hidden @ head).tolist(), hidden.tobytes() + carry.tobytes()

    quix(job, step)


async def batches(job: Job, work: Callable) -> None:
    consumer = AIOKafkaConsumer(
        job.source, bootstrap_servers=job.kafka, group_id=job.sink, auto_offset_reset="earliest"
    )
    async with consumer, AIOKafkaProducer(bootstrap_servers=job.kafka, max_batch_size=1 << 19) as producer:
        while True:
            for place, records in (await consumer.getmany(timeout_ms=100)).items():
                answers = await work([msgspec.json.decode(record.value) for record in records])
                batch = producer.create_batch()
                for record, value in zip(records, map(msgspec.json.encode, answers), strict=True):
                    if batch.append(key=record.key, value=value, timestamp=None) is None:
                        await producer.send_batch(batch, job.sink, partition=place.partition)
                        batch = producer.create_batch()
                        batch.append(key=record.key, value=value, timestamp=None)
                await producer.send_batch(batch, job.sink, partition=place.partition)
            await asyncio.sleep(0)


def aiokafka_redis(job: Job) -> None:
    """MGET, one torch call and MSET a batch. A stream's several readings in a batch take a call each, in order."""
    cell, head = torch.nn.LSTMCell(len(job.channels), UNITS), torch.nn.Linear(UNITS, len(job.channels))
    redis = Redis.from_url(job.redis)

    async def work(readings: list[dict]) -> list[dict]:
        lanes, seen, turns = {}, {}, []
        for at, reading in enumerate(readings):
            lane = lanes.setdefault(reading["stream"], len(lanes))
            turn = seen[lane] = seen.get(lane, -1) + 1
            if turn == len(turns):
                turns.append([])
            turns[turn].append((at, lane))
        stored = b"".join(memory or NO_STATE for memory in await redis.mget(list(lanes)))
        state = torch.frombuffer(bytearray(stored), dtype=torch.float32).view(-1, 2, UNITS)
        inputs = torch.tensor([[reading[name] for name in job.channels] for reading in readings])
        outputs = torch.empty_like(inputs)
        for turn in turns:
            rows, own = torch.tensor(turn).T
            hidden, carry = cell(inputs[rows], state[own].unbind(1))
            state[own], outputs[rows] = torch.stack((hidden, carry), 1), head(hidden)
        await redis.mset(dict(zip(lanes, (row.tobytes() for row in state.numpy()), strict=True)))
        return [answer(r, job.channels, values) for r, values in zip(readings, outputs.tolist(), strict=True)]

    uvloop.run(batches(job, work))


def pass_through(job: Job) -> None:
    async def work(readings: list[dict]) -> list[dict]:
        return readings

    uvloop.run(batches(job, work))


def answer(reading: dict, channels: list[str], values: list[float]) -> dict:
    forecasts = dict(zip(channels, values, strict=True))
    return {"stream": reading["stream"], "timestamp": reading["timestamp"], "channels": forecasts}


if __name__ == "__main__":
    name, kafka, redis_url, source, sink, channels, folder = sys.argv[1:]
    torch.set_num_threads(1)
    peers = {peer.__name__: peer for peer in (quix_torch, quix_numpy, aiokafka_redis, pass_through)}
    with torch.inference_mode():
        peers[name](Job(kafka, redis_url, source, sink, channels.split(","), folder))
