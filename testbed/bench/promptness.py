"""How long things take: a forecast, a start, a hand-over."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from testbed.bench.rig import Rig, Shape, await_forecasts
from testbed.fleet import Fleet, another_model, promote

_RATE = 5000
_SETTLING_SECONDS = 10
_WARMING_SECONDS = 150


def latency(rig: Rig) -> None:
    """From a reading's send to a read_committed consumer, at 5,000 a second, through checkpoints and a model swap."""
    # A new broker spends a core on compiling itself, for minutes. That run is shown apart, and warms it for the rest.
    runs = [
        ("exactly_once", _WARMING_SECONDS),
        *[("exactly_once", 2 * rig.seconds), ("at_least_once", 2 * rig.seconds)] * rig.repeats,
    ]
    for number, (delivery, seconds) in enumerate(runs):
        with (
            rig.topic(8) as source,
            rig.topic(8) as sink,
            rig.streamer(source, sink, {"kafka.delivery": delivery}) as daemon,
        ):
            model = another_model(1)
            waits = _waits(
                rig, source, sink, seconds, lambda sink=sink, model=model: promote(rig.redis_url, sink, model)
            )
            if not daemon.metric("streamer_model_swaps_total"):
                raise ValueError("The model was not swapped")
            p50, p99, worst = np.percentile(waits, [50, 99, 100])
            label = delivery if number else "a new broker"
            print(f"{label:16}p50 {p50:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms, of {len(waits):,} readings")


def idle(rig: Rig) -> None:
    """The first forecast after a start, and the CPU used with nothing to do."""
    with rig.topic(8) as source, rig.topic(8) as sink:
        rig.fill(source, Shape(), 10_000)
        started, daemon = time.monotonic(), rig.streamer(source, sink)
        try:
            daemon.start(wait=False).wait_until(lambda: rig.written(sink, 8), "the first forecast")
            print(f"The first forecast came {time.monotonic() - started:.1f} s after the start")
            time.sleep(15)
            print(f"Idle, it uses {psutil.Process(daemon.pid).cpu_percent(rig.seconds):.1f}% of a core")
        finally:
            daemon.kill()


def hand_over(rig: Rig) -> None:
    """The longest pause on any partition when one of two workers goes, with 10,000 streams."""
    for ending in ("stop", "kill"):
        with rig.topic(8) as source, rig.topic(8) as sink, rig.streamer(source, sink) as staying:
            fleet = Fleet(rig.topics, source, 10_000)
            fleet.send(50_000)
            await_forecasts(staying, 50_000)
            with rig.streamer(source, sink) as leaving, fleet.sending(2000), ThreadPoolExecutor() as pool:
                await_forecasts(leaving, 10_000)
                consumer = _consumer(rig, sink)
                while len(consumer.consume(50_000, 0.5)) > 5000:
                    pass
                pool.submit(getattr(leaving, ending))
                began = time.monotonic()
                heard, pause = dict.fromkeys(range(8), began), 0.0
                while (now := time.monotonic()) < began + (10 if ending == "stop" else 25):
                    heard |= dict.fromkeys((message.partition() for message in consumer.consume(5000, 0.02)), now)
                    pause = max(pause, now - min(heard.values()))
                consumer.close()
            print(f"{'SIGTERM' if ending == 'stop' else 'kill -9':16}forecasts paused for {pause:.1f} s")


def _waits(rig: Rig, source: str, sink: str, seconds: float, halfway: Callable[[], None]) -> list[float]:
    """Milliseconds for each reading sent after the brokers and the daemon have settled."""
    count = int(_RATE * (_SETTLING_SECONDS + seconds))
    messages = [(key, value) for key, value, _ in Shape().messages(0, count)]
    producer, consumer = rig.topics.producer({"linger.ms": 1}), _consumer(rig, sink)
    sent_at, heard, began = [], [], time.monotonic()
    with ThreadPoolExecutor() as pool:
        swap = None
        while len(heard) < count:
            now = time.monotonic()
            if now > began + count / _RATE + 60:
                raise TimeoutError(f"Only {len(heard)} of {count} forecasts came")
            for key, value in messages[len(sent_at) : int((now - began) * _RATE)]:
                producer.produce(source, value, key)
                sent_at.append(now)
            if not swap and now > began + _SETTLING_SECONDS + seconds / 2:
                swap = pool.submit(halfway)
            producer.poll(0)
            arrived = consumer.consume(5000, 0.001)
            now = time.monotonic()
            heard += [(now, message.value()) for message in arrived]
    consumer.close()

    def identity(value: bytes) -> tuple[str, int]:
        message = json.loads(value)
        return message["stream"], message["timestamp"]

    arrival = {identity(value): at for at, value in heard}
    waits = [1000 * (arrival[identity(value)] - at) for (_, value), at in zip(messages, sent_at, strict=True)]
    return waits[_RATE * _SETTLING_SECONDS :]


def _consumer(rig: Rig, topic: str) -> Consumer:
    options = {"isolation.level": "read_committed", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
    consumer = Consumer({"bootstrap.servers": rig.topics.address, "group.id": "bench", **options})
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(8)])
    return consumer
