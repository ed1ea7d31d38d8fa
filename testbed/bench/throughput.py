"""Readings a second through Kafka, beside the peers."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from testbed.bench.rig import Rig, Shape
from testbed.payloads import FORMATS, ONE_CHANNEL, schema_registry, schemas_for

_FASTEST = 90_000  # readings a second that a topic is sized for; a faster run is just shorter
SHAPES = {
    "1 stream": Shape(streams=1),
    "100 streams": Shape(streams=100),
    "300,000 streams": Shape(streams=300_000),
    "skewed": Shape(skewed=True),
    "1 partition": Shape(partitions=1),
    "64 partitions": Shape(partitions=64),
    "1 channel": Shape(channels=1),
    "50 channels": Shape(streams=1000, channels=50),
    "horizon 12": Shape(horizon=12),
}


def peers(rig: Rig) -> None:
    """10,000 streams of 3 channels, beside every peer."""
    rates = _race(rig, Shape(), ["streamer", "quix_torch", "quix_numpy", "aiokafka_redis", "pass_through"])
    for name, own in rates.items():
        ratio = statistics.median(rates["streamer"]) / statistics.median(own)
        print(f"{name:16}{_spread(own):42}streamer is {ratio:.2f} times this")


def shapes(rig: Rig) -> None:
    """Other fleets, beside Quix Streams with torch."""
    for label, shape in SHAPES.items():
        ours, theirs = _race(rig, shape, ["streamer", "quix_torch"]).values()
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"{label:16}{_spread(ours):42}quix_torch {_spread(theirs):40}{ratio:.1f} times")


def formats(rig: Rig) -> None:
    """Each payload format, beside flat JSON."""
    flat = 0.0
    with schema_registry(schemas_for(Shape().names)) as url:
        for kind in FORMATS:
            (own,) = _race(rig, Shape(format=kind), ["streamer"], {"input.schema_registry.url": url}).values()
            flat = flat or statistics.median(own)
            print(f"{kind:16}{_spread(own):42}{statistics.median(own) / flat:.2f} of flat JSON")


def _race(rig: Rig, shape: Shape, names: Sequence[str], settings: Mapping[str, Any] = {}) -> dict[str, list[float]]:
    """The contenders take turns on one topic, so that a machine that slows down slows them all."""
    channels = 1 if shape.format in ONE_CHANNEL else shape.channels
    total = int(_FASTEST * (rig.seconds + 2) * 4 / (1 + channels))
    rates: dict[str, list[float]] = {name: [] for name in names}
    with rig.topic(shape.partitions) as source:
        rig.fill(source, shape, total)
        for name in list(names) * rig.repeats:
            with rig.topic(shape.partitions) as sink:
                ours = rig.streamer(source, sink, {"forecast.horizon": shape.horizon, **settings})
                with ours if name == "streamer" else rig.peer(name, source, sink, shape) as process:
                    rates[name].append(rig.rate(process, sink, shape.partitions, total))
                    if name == "streamer" and ours.metric("streamer_readings_total", outcome="dead_letter"):
                        raise ValueError(f"Some readings were refused:\n{ours.log[-2000:]}")
    return rates


def _spread(rates: list[float]) -> str:
    spread = f" ({min(rates):,.0f} to {max(rates):,.0f})" if len(rates) > 1 else ""
    return f"{statistics.median(rates):>8,.0f} a second{spread}"
