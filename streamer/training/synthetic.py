"""Synthetic sensors, which are all that the starter model learns from."""

import numpy as np

from streamer.forecasting.calendar import DAY, HOUR, MONTH, WEEK
from streamer.forecasting.columns import Floats, Ints, Readings
from streamer.training.signals import Signals, lag, standard

_MINUTE = 60_000
# Cadence: (its share of series, the shortest, the longest).
_CADENCES = {
    100: (2, 100, 2000),
    1000: (8, 100, 4000),
    10_000: (4, 200, 5000),
    _MINUTE: (8, 500, 16000),
    5 * _MINUTE: (12, 500, 9000),
    10 * _MINUTE: (10, 500, 9000),
    15 * _MINUTE: (9, 500, 7000),
    30 * _MINUTE: (8, 500, 7000),
    HOUR: (14, 300, 6000),
    DAY: (20, 60, 1500),
    WEEK: (4, 60, 600),
    MONTH: (24, 60, 600),
}


def synthetic_fleet(rng: np.random.Generator, values: int) -> Readings:
    """Unrelated one-channel streams, with at least this many values in all."""
    shares = np.array([share for share, _, _ in _CADENCES.values()])
    parts: list[Readings] = []
    while values > 0:
        cadence, (_, shortest, longest) = list(_CADENCES.items())[rng.choice(len(shares), p=shares / shares.sum())]
        length = int(rng.integers(shortest, longest)) if rng.random() < 0.4 else int(rng.integers(30, 400))
        signals = Signals(rng, _times(rng, cadence, length), cadence)
        kind = list(_KINDS)[rng.choice(len(_KINDS), p=np.array(list(_KINDS.values())) / sum(_KINDS.values()))]
        times, series = _deliver(signals, _measure(signals, kind(signals)))
        parts.append(Readings.from_table([str(len(parts))], np.zeros(len(times)), times, ["value"], series))
        values -= len(times)
    return Readings.concatenate(parts)


def _times(rng: np.random.Generator, cadence: float, length: int) -> Ints:
    if cadence == MONTH:
        return (rng.integers(600) + np.arange(length)).astype("datetime64[M]").astype("datetime64[ms]").astype(np.int64)
    return (rng.integers(10**8 // max(1, int(cadence) // 10**4)) + np.arange(length)) * int(cadence)


def _process(s: Signals) -> Floats:
    """Temperatures, pressures, loads: any mix of cycles, drifts and noise."""
    cycle = s.calendar() * s.chance(0.7)
    shocks = s.noise() * np.exp(s.rng.uniform(-0.3, 0.8) * cycle.clip(-2, 2) * s.chance(0.6))
    values = cycle + s.between(0.05, 3) * s.drift(shocks)
    if s.chance(0.3):
        values += s.between(0.02, 0.5) * s.wander(s.between(0.5, 10), shocks * s.chance(0.5) + s.noise())
    if s.chance(0.5):
        values += s.between(0.005, 0.5) * s.noise()
    for probability, part in ((0.12, s.rhythm), (0.08, s.ringing), (0.1, s.switching), (0.15, s.trend)):
        if s.chance(probability):
            values += s.between(0.03, 2) * part()
    if s.chance(0.15):
        values += np.cumsum(s.events(s.between(100, 2000)) * s.rng.normal(size=s.n)) * s.between(0.2, 3)
    if s.chance(0.15):
        memory = s.between(1, 30)
        values += lag(s.events(s.between(30, 500)), memory) * memory * s.between(0.2, 3) * s.rng.choice([-1, 1, 1])
    if s.chance(0.25):
        return np.exp(s.rng.uniform(0.2, 1) * standard(values).clip(-6, 6))
    return np.maximum(values - np.quantile(values, s.rng.uniform(0.05, 0.8)), 0) if s.chance(0.1) else values


def _demand(s: Signals) -> Floats:
    """Water, power, traffic: a strong calendar that scales with a slowly moving level."""
    cycle = s.calendar()
    size = s.between(0.01, 0.2)
    level = s.between(0.02, 0.3) * s.drift(s.noise()) + s.rng.normal(0, 0.3) * np.linspace(0, 1, s.n)
    level += size * s.wander(s.between(1, 50), s.noise()) + size * s.between(0.05, 1.5) * s.noise()
    return (cycle - cycle.min() + s.between(0.1, 10)) * np.exp(level.clip(-3, 3) * s.between(0.2, 1))


def _solar(s: Signals) -> Floats:
    """Zero all night, with passing cloud; or its running total for the day."""
    turns = s.times / DAY + s.rng.random() if s.per_day >= 8 else np.arange(s.n) / s.between(12, 100)
    sun = np.maximum(s.rng.uniform(-0.3, 0.4) - np.cos(2 * np.pi * turns), 0) ** s.rng.uniform(0.7, 1.6)
    weather = s.wander(s.per_day * s.between(0.1, 2)) + s.between(0.3, 1.5) * s.wander(s.between(0.5, 10))
    power = sun * (0.1 + 0.9 / (1 + np.exp(-s.between(0.5, 2.5) * (weather + s.rng.uniform(0, 1.5)))))
    return _total(power, np.diff(turns // 1, prepend=0) != 0) if s.chance(0.2) else power


def _machine(s: Signals) -> Floats:
    """Loads that switch, alone or summed, seen directly or through something slow."""
    values = np.zeros(s.n)
    for _ in range(s.rng.choice([1, 1, 2, 4, 6])):
        running = s.switching()
        if s.chance(0.4) and s.per_day >= 8:
            demand = s.calendar() + s.between(0.2, 2) * s.wander(s.between(3, 100))
            running = (demand > s.rng.uniform(0, 1.5)).astype(np.float64)
        ripple = s.between(0.005, 0.3) * s.chance(0.7) * s.wander(s.between(0.1, 30), s.noise())
        values += s.between(0.1, 1) * running * (1 + ripple)
    if s.chance(0.4):  # a meter that averages over its interval
        share = s.rng.random(s.n)
        values = share * values + (1 - share) * np.roll(values, 1)
    if s.chance(0.3):
        values = lag(values, s.between(0.5, 60))
    return values + s.between(0.002, 0.1) * s.chance(0.5) * s.wander(s.between(0.1, 100), s.noise())


def _steady(s: Signals) -> Floats:
    """Mostly noise, around a level that may creep, wear, step or pulse."""
    values = s.noise() if s.chance(0.5) else s.rng.standard_normal(s.n)
    if s.chance(0.3):
        values = s.wander(s.between(0.1, 3), values)
    if s.chance(0.6):
        values += s.between(0.1, 5) * s.drift(s.noise())
    if s.chance(0.6 if s.n < 600 else 0.2):
        values += s.between(1, 10) * s.trend()
    if s.chance(0.25):
        values += s.between(0.5, 15) * s.rhythm()
    if s.chance(0.25):
        values += s.between(3, 50) * s.events(s.between(8, 300))
    if s.chance(0.2):
        values += s.between(2, 30) * np.cumsum(s.events(s.between(200, 2000)) * s.rng.normal(size=s.n))
    return values + s.between(0.1, 2) * s.calendar() * s.chance(0.3)


def _congestion(s: Signals) -> Floats:
    """Near a ceiling, with dips at busy times."""
    load = s.calendar() + s.between(0.3, 2) * s.wander(s.between(5, 60), s.noise())
    jam = 1 / (1 + np.exp(-s.between(1.5, 6) * (standard(load) - s.rng.uniform(0.5, 2)).clip(-20, 20)))
    return s.rng.choice([-1, -1, 1]) * jam + s.between(0.01, 0.15) * s.wander(s.between(0.1, 2), s.noise())


def _sparse(s: Signals) -> Floats:
    """Rain, faults, counts: zero for long spells."""
    spell = np.maximum(s.wander(s.between(1, 50)) - s.rng.uniform(0.5, 2.3), 0)
    if s.chance(0.3):
        return (
            s.rng.poisson(np.exp(s.rng.uniform(-3, 3) + s.calendar().clip(-3, 3) * s.rng.random()) * (1 + spell)) * 1.0
        )
    if s.chance(0.3):
        return _total(np.sign(spell), spell == 0)
    return spell * np.exp(s.rng.uniform(0, 1) * s.rng.standard_normal(s.n))


def _counter(s: Signals) -> Floats:
    rate = np.exp(
        s.between(0.01, 1)
        * (s.drift(s.noise()) + s.calendar() * s.chance(0.5) + s.noise() * s.rng.random()).clip(-4, 4)
    )
    resets = s.events(s.between(4, 500)) > 0 if s.chance(0.6) else np.arange(s.n) % int(s.between(20, 20000)) == 0
    return _total(rate, resets)


def _tones(s: Signals) -> Floats:
    turns = np.arange(s.n) / np.array([[s.between(3, 600)] for _ in range(s.rng.integers(1, 4))])
    values = (s.rng.random((len(turns), 1)) * np.sin(2 * np.pi * (turns + s.rng.random((len(turns), 1))))).sum(0)
    return values + s.between(0.001, 0.5) * s.chance(0.6) * s.rng.standard_normal(s.n)


def _walk(s: Signals) -> Floats:
    steps = s.noise() if s.chance(0.5) else s.rng.standard_normal(s.n)
    return np.cumsum(steps * (s.rng.random(s.n) < s.between(0.005, 0.5) if s.chance(0.3) else 1))


_KINDS = {
    _process: 36,
    _demand: 14,
    _solar: 6,
    _machine: 11,
    _steady: 16,
    _congestion: 4,
    _sparse: 4,
    _counter: 3,
    _tones: 3,
    _walk: 5,
}


def _total(rate: Floats, resets: np.ndarray) -> Floats:
    total = np.cumsum(rate)
    return total - np.maximum.accumulate(np.where(resets, total - rate, 0))


def _measure(s: Signals, values: Floats) -> Floats:
    """What an instrument and its logger do to a signal."""
    turn = np.arange(s.n)
    if s.chance(0.12):
        values = lag(values, s.between(0.3, 4)) if s.chance(0.5) else (values + np.roll(values, 1)) / 2
    if s.chance(0.04):
        every = int(s.rng.integers(2, 7))
        values = np.interp(turn if s.chance(0.6) else turn // every * every, turn[::every], values[::every])
    usual = np.abs(np.diff(values)).mean() + 1e-9
    if s.chance(0.35):
        quantum = usual * s.between(0.2, 8)
        values = np.round(values / quantum) * quantum
    if s.chance(0.08):
        values = values + s.events(s.between(100, 2000)) * s.rng.choice([-1, 1], s.n) * usual * s.between(5, 300)
    if s.chance(0.04):  # stuck, or reading zero
        stuck = s.wander(s.between(10, 100)) > 2
        values = values[np.maximum.accumulate(np.where(stuck, 0, turn))] * (~stuck if s.chance(0.5) else 1)
    if values.min() < 0 and s.chance(0.7):
        values = values - values.min() + values.std() * s.between(0.1, 100)
    return values


def _deliver(s: Signals, values: Floats) -> tuple[Ints, Floats]:
    """Outages, lost readings, reports on change only, and jitter."""
    kept = np.ones(s.n, bool)
    if s.chance(0.15):
        kept &= s.wander(s.between(3, 100)) < 2.2
    if s.chance(0.1):
        kept &= s.rng.random(s.n) > s.between(0.01, 0.5)
    if s.chance(0.04):
        kept &= (np.diff(values, prepend=np.nan) != 0) | (np.arange(s.n) % 6 == 0)
    jitter = s.rng.uniform(-1, 1, s.n) * s.cadence * s.between(0.005, 0.3) * (s.cadence < DAY and s.chance(0.15))
    return (s.times + jitter.astype(np.int64))[kept], values[kept]
