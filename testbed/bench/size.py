"""Large state, and long runs."""

import dataclasses
import time

import numpy as np

from streamer.formats.encoder import encode_readings
from testbed.bench.rig import Rig, Shape, await_forecasts, megabytes
from testbed.daemon import Daemon
from testbed.fleet import Fleet, another_model, promote

_SOAK_SECONDS, _SOAK_SWAPS, _SOAK_RATE = 600, 20, 3000


def million(rig: Rig) -> None:
    """A million series in one worker: memory, Redis, and the longest stall while they are checkpointed."""
    shape = Shape(streams=333_334)
    series = shape.streams * shape.channels
    with rig.topic(8) as source, rig.topic(8) as sink, rig.streamer(source, sink) as daemon:
        empty, empty_redis = megabytes(daemon), rig.redis.info("memory")["used_memory"]
        rig.fill(source, shape, 2 * shape.streams)
        await_forecasts(daemon, 2 * shape.streams)
        began, stalls = time.monotonic(), []
        while daemon.metric("streamer_checkpoint_age_seconds"):
            stalls += [_response_time(daemon) for _ in range(200)]
        stored = rig.redis.info("memory")["used_memory"] - empty_redis
        print(f"A series takes {(megabytes(daemon) - empty) * 1e6 / series:,.0f} bytes in the worker")
        print(f"A series takes {stored / series:,.0f} bytes in Redis")
        print(
            f"Checkpoints caught up in {time.monotonic() - began:.0f} s; the slowest /healthz took {max(stalls):.0f} ms"
        )


def recovery(rig: Rig) -> None:
    """Restoring 300,000 series, and priming from the topic."""
    with rig.topic(8) as source, rig.topic(8) as sink:
        rig.fill(source, Shape(streams=100_000), 200_000)
        with rig.streamer(source, sink) as daemon:
            await_forecasts(daemon, 200_000)
            daemon.stop()
        print(f"Restoring 300,000 series took {_recovery_seconds(rig.streamer(source, sink), 300_000):.1f} s")
    with rig.topic(8) as source, rig.topic(8) as sink:
        rig.fill(source, Shape(), 1_000_000)
        seconds = _recovery_seconds(rig.streamer(source, sink, {"kafka.start": "latest"}), 30_000)
        print(f"Priming read {1_000_000 / seconds:,.0f} readings a second")


def retraining(rig: Rig) -> None:
    """Throughput while a retrain runs, beside throughput without."""
    total, rates = int(90_000 * (rig.seconds + 10)), []
    with rig.topic(8) as source:
        rig.fill(source, Shape(), total)
        for settings in ({}, {"training.every": "15m", "training.first_after": "1ms"}):
            with rig.topic(8) as sink, rig.streamer(source, sink, settings) as daemon:
                if settings:
                    daemon.wait_until(lambda daemon=daemon: daemon.metric("streamer_retrain_running"), "a retrain")
                rates.append(rig.rate(daemon, sink, 8, total))
                if settings and not daemon.metric("streamer_retrain_running"):
                    raise ValueError("The retrain ended before the measurement did")
    print(f"{rates[1]:,.0f} readings a second during a retrain: {rates[1] / rates[0]:.0%} of {rates[0]:,.0f}")


def soak(rig: Rig) -> None:
    """Memory over ten minutes of model swaps, and of streams that come and go."""
    brief = {"limits.idle": "20s", "limits.idle_after_one": "20s"}
    with rig.topic(8) as source, rig.topic(8) as sink, rig.streamer(source, sink, brief) as daemon:
        producer, began, sizes = rig.topics.producer(), time.monotonic(), []
        with Fleet(rig.topics, source, 2000).sending(_SOAK_RATE / 3):
            for second in range(_SOAK_SECONDS):
                # Each visitor reports once a second, for ten seconds.
                visitors = Shape().readings(0, 2 * _SOAK_RATE // 3)
                names = [f"v{second * len(visitors) // 10 + place}" for place in range(len(visitors))]
                times = np.full(len(visitors), time.time_ns() // 10**6)
                for key, value in zip(
                    *encode_readings(dataclasses.replace(visitors, streams=names, time=times)), strict=True
                ):
                    producer.produce(source, value, key)
                producer.poll(0)
                if second % (_SOAK_SECONDS // _SOAK_SWAPS) == 10:
                    promote(rig.redis_url, sink, another_model(second))
                sizes.append((megabytes(daemon), rig.redis.info("memory")["used_memory"] / 1e6))
                time.sleep(max(0, began + second + 1 - time.monotonic()))
        swaps, expired = (daemon.metric(f"streamer_{name}_total") for name in ("model_swaps", "streams_expired"))
    print(f"{swaps:.0f} swaps and {expired:,.0f} expired streams. Each minute's median, in MB:")
    for name, column in zip(("worker", "Redis"), np.median(np.reshape(sizes, (-1, 60, 2)), 1).T, strict=True):
        print(f"{name:8}", *(f"{size:5.0f}" for size in column))


def _response_time(daemon: Daemon) -> float:
    time.sleep(0.005)
    began = time.monotonic()
    daemon.get("/healthz")
    return 1000 * (time.monotonic() - began)


def _recovery_seconds(daemon: Daemon, series: int) -> float:
    """From being given the partitions to serving them all."""
    try:
        daemon.start(wait=False).wait_until(lambda: daemon.metric("streamer_partitions"), "its partitions")
        began = time.monotonic()
        daemon.wait_until(daemon.ready, "readiness")
        seconds = time.monotonic() - began
        if daemon.metric("streamer_series") != series:
            raise ValueError(f"Not every series was recovered:\n{daemon.log[-2000:]}")
        return seconds
    finally:
        daemon.kill()
