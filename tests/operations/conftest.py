from dataclasses import dataclass

import numpy as np
import pytest

from testbed.daemon import Daemon
from testbed.fleet import Group

START = 1_800_000_000_000


@dataclass
class Plant:
    """A daemon that has forecast 200 readings of three streams. The last of `hostile` was an anomaly."""

    daemon: Daemon
    hostile = '<img src=x onerror="window.attacked=1"> [bold]\x1b[2J'
    hostile_channel = "<b>&amp;"

    @staticmethod
    def reading(stream, step, **channels):
        return {"stream": stream, "timestamp": START + 1000 * step, **channels}


@pytest.fixture
def plant(config, topics, start_daemon):
    noise = np.random.default_rng(0).normal(size=200)
    cycle, walk = (np.sin(np.arange(200) / 4) + 0.01 * noise).round(4), noise.cumsum().round(4)
    readings = [
        reading
        for step in range(200)
        for reading in (
            Plant.reading("cycle", step, flow=cycle[step], pressure=5 - cycle[step]),
            Plant.reading("walk", step, level=walk[step]),
            Plant.reading(Plant.hostile, step, **{Plant.hostile_channel: 85 if step == 199 else cycle[step]}),
        )
    ]
    topics.create(config["kafka.input_topic"], 2)
    topics.produce(config["kafka.input_topic"], readings)
    daemon = start_daemon({"kafka.start": "earliest", "state.checkpoint_every": "200ms"})
    daemon.wait_until(lambda: daemon.metric("streamer_readings_total") == 600, "the forecasts")
    daemon.wait_until(lambda: daemon.metric("streamer_checkpoint_age_seconds") == 0, "their checkpoint")
    # Kafka accepts a commit first, and shows its output and its offsets afterwards.
    topics.consume(config["kafka.output_topic"], 600)
    group = Group(topics, config["kafka.group"], config["kafka.input_topic"])
    daemon.wait_until(lambda: group.has_reached(group.ends()), "their offsets")
    group.consumer.close()
    return Plant(daemon)
