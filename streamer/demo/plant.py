"""Simulated machines. Each has a working cycle, channels that follow one another, and sensors that sometimes fail."""

import itertools
import json
import math
from collections import deque
from collections.abc import Iterator
from random import Random

Sensors = Iterator[dict[str, float]]

_EACH_KIND = 6
_FAULT_CHANCE = 1 / 400
_CUT_OFF_CHANCE = 1 / 3000


class Plant:
    def __init__(self, seed: int = 0) -> None:
        self._random = Random(seed)
        self.machines = {
            f"{kind.__name__}-{number}": _with_faults(kind(self._random), self._random)
            for kind in (oven, pump, tank, turbine)
            for number in range(1, _EACH_KIND + 1)
        }

    def messages(self, timestamp: int) -> Iterator[tuple[bytes, bytes]]:
        """Advance every machine one step, and yield the key and body of what it sends."""
        for name, sensors in self.machines.items():
            values = {channel: round(value, 3) for channel, value in next(sensors).items()}
            body = json.dumps({"stream": name, "timestamp": timestamp, **values}).encode()
            yield name.encode(), body[:30] if self._random.random() < _CUT_OFF_CHANCE else body


def oven(random: Random) -> Sensors:
    """A controller chases a firing schedule. The chamber lags the heater, and the flue lags the chamber."""
    period, temperature, power = random.randint(70, 110), 180.0, 16.0
    flue = deque([temperature] * 4, maxlen=4)
    for step in itertools.count(random.randrange(period)):
        setpoint = 200 + 40 * math.tanh(2 * math.sin(math.tau * step / period))
        temperature += 0.25 * power - 0.025 * (temperature - 20) + random.gauss(0, 0.15)
        power += 0.3 * (min(max(18 + 0.6 * (setpoint - temperature), 0), 40) - power) + random.gauss(0, 0.2)
        flue.append(temperature)
        yield {"heater_kw": max(power, 0), "chamber_c": temperature, "flue_c": 0.55 * flue[0] + random.gauss(0, 0.1)}


def pump(random: Random) -> Sensors:
    """Flow follows demand, and pressure down the pipe answers three readings later. The bearing wears until changed."""
    period, wander, wear = random.randint(45, 90), _wander(random, 0.97), 0.0
    pipe = deque([60.0] * 4, maxlen=4)
    for step in itertools.count(random.randrange(period)):
        phase = math.tau * step / period
        flow = 60 + 14 * math.sin(phase) + 4 * math.sin(3 * phase) + 2.5 * next(wander)
        pipe.append(flow)
        wear = 0 if random.random() < 1 / 900 else wear + 0.001
        yield {
            "flow_m3h": flow,
            "pressure_bar": 8 - 0.0007 * pipe[0] ** 2 + random.gauss(0, 0.01),
            "vibration_mms": (1 + wear) * flow / 30 + random.gauss(0, 0.03),
        }


def tank(random: Random) -> Sensors:
    """A valve opens at the low mark and shuts at the high one, while users draw steadily."""
    level, inflow, filling, draw = random.uniform(35, 75), 0.0, False, _wander(random, 0.98)
    while True:
        filling = level < (80 if filling else 30)
        inflow += 0.35 * (30 * filling - inflow)
        outflow = max(10 + 1.5 * next(draw), 0)
        level += 0.08 * (inflow - outflow)
        yield {"inflow_ls": inflow, "outflow_ls": outflow, "level_percent": level + random.gauss(0, 0.05)}


def turbine(random: Random) -> Sensors:
    """The wind is close to a random walk, so nothing can forecast it; but it tells what the rotor will do."""
    gusts, mean, rotor = _wander(random, 0.99), random.uniform(7, 9), 12.0
    upwind = deque([mean] * 3, maxlen=3)
    while True:
        upwind.append(max(mean + 1.6 * next(gusts), 0))
        power = 0.5 * rotor**3
        rotor += 0.5 * (1.5 * upwind[0] - rotor) + random.gauss(0, 0.02)
        yield {"wind_ms": upwind[-1], "rotor_rpm": rotor, "power_kw": power}


def _wander(random: Random, memory: float) -> Iterator[float]:
    """Noise of unit spread that keeps `memory` of itself at each step."""
    value = 0.0
    while True:
        value = memory * value + random.gauss(0, math.sqrt(1 - memory**2))
        yield value


def _with_faults(sensors: Sensors, random: Random) -> Sensors:
    """Now and then one sensor spikes, reads high for a while, sticks, or drops out."""
    for values in sensors:
        yield values
        if random.random() >= _FAULT_CHANCE:
            continue
        channel = random.choice(list(values))
        fault, length = random.choice([("high", 1), ("high", 1), ("high", 60), ("stuck", 12), ("silent", 12)])
        for faulty in itertools.islice(sensors, length):
            if fault == "silent":
                del faulty[channel]
            else:
                faulty[channel] = values[channel] if fault == "stuck" else faulty[channel] + 0.25 * values[channel]
            yield faulty
