"""The parts that synthetic sensors are made of. Each is about 1 in size, with a value for every reading."""

import numpy as np
from scipy.fft import next_fast_len
from scipy.signal import lfilter

from streamer.forecasting.calendar import DAY, HOUR, YEAR
from streamer.forecasting.columns import Floats, Ints


class Signals:
    """Random signals over regular `times`."""

    def __init__(self, rng: np.random.Generator, times: Ints, cadence: float) -> None:
        self.rng, self.times, self.cadence, self.n = rng, times, cadence, len(times)
        self.per_day = DAY / cadence

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        """Log-uniform."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def noise(self) -> Floats:
        """White, often with heavy tails, skew or spells of calm."""
        rng = self.rng
        noise = rng.standard_t(self.between(2, 8), self.n) if self.chance(0.5) else rng.standard_normal(self.n)
        if self.chance(0.15):
            noise = np.where(noise > 0, noise * self.between(1, 4), noise)
        if self.chance(0.5):
            noise = noise * np.exp(rng.uniform(0.2, 1) * self.wander(self.between(4, 300)))
        return standard(np.clip(noise, -40, 40))

    def wander(self, memory: float, shocks: Floats | None = None) -> Floats:
        """Mean-reverting over about `memory` readings."""
        shocks = self.rng.standard_normal(self.n) if shocks is None else shocks
        return lag(shocks, memory, 0.0) * np.sqrt(2 * memory + 1)

    def drift(self, shocks: Floats) -> Floats:
        """Long memory of any colour: the slope of its spectrum, 2 for a random walk, varies from scale to scale."""
        size = next_fast_len(2 * self.n, real=True) * 2
        octaves = np.log2(np.maximum(np.fft.rfftfreq(size), 1 / size))
        slopes = self.rng.uniform(1, 2.4) + self.rng.normal(0, 0.5, 5)
        slopes[-2:] += self.chance(0.3) * self.rng.uniform(0, 2)  # smoothed by inertia
        slopes[:2] *= self.rng.random() if self.chance(0.3) else 1  # held near a set point
        slope = np.interp(octaves, [-11, -8, -5.5, -3.5, -1.5], slopes)
        cepstrum = np.fft.irfft(-np.cumsum(slope * np.diff(octaves, prepend=octaves[0])) * np.log(2) / 2)
        cepstrum[1 : size // 2] *= 2  # folding the cepstrum makes the filter causal
        cepstrum[size // 2 + 1 :] = 0
        earlier = self.rng.standard_normal(size - self.n)
        filtered = np.fft.irfft(np.fft.rfft(np.concatenate([earlier, shocks])) * np.exp(np.fft.rfft(cepstrum)))
        return standard(filtered[-self.n :])

    def trend(self) -> Floats:
        """Wear that sets in and quickens, or a slope that turns now and then."""
        if self.chance(0.5):
            life = min(self.n, self.between(100, 2000))
            return self.rng.normal() * (np.arange(self.n) % life / life) ** self.between(1, 6) * 2
        turns = np.cumsum(self.events(self.between(30, 500)) > 0)
        slopes = self.rng.normal(size=turns[-1] + 1) * (self.rng.random(turns[-1] + 1) < 0.7)
        return np.cumsum(slopes[turns]) / 100

    def ringing(self) -> Floats:
        """A resonance that noise keeps going."""
        period = self.between(3, 80)
        radius = np.exp(-1 / (period * self.between(0.2, 10)))
        return standard(lfilter([1], [1, -2 * radius * np.cos(2 * np.pi / period), radius**2], self.noise()))

    def shape(self, phase: Floats) -> Floats:
        """A random function of period 1."""
        rng, grid = self.rng, np.arange(1440) / 1440
        kind = rng.random()
        if kind < 0.6:
            harmonics = np.arange(1, 60)
            spectrum = (rng.normal(size=59) + 1j * rng.normal(size=59)) / harmonics ** rng.uniform(1, 2.6)
            curve = np.fft.irfft(np.concatenate([[0], spectrum]), len(grid))
        elif kind < 0.8:
            centres, widths = rng.random((2, rng.integers(1, 4), 1))
            distance = (grid - centres + 0.5) % 1 - 0.5
            curve = (rng.random(centres.shape) * np.exp(-((distance / (0.015 + 0.15 * widths)) ** 2))).sum(0)
        else:
            edges = np.sort(rng.random(rng.integers(2, 6)))
            steps = rng.normal(size=len(edges))[np.searchsorted(edges, grid) % len(edges)]
            curve = lag(np.tile(steps, 2), self.between(0.1, 120))[len(grid) :]
        return np.interp(phase % 1, grid, standard(curve), period=1)

    def calendar(self) -> Floats:
        """A daily cycle, often with weekends and holidays; for slow sensors, a weekly and a yearly one."""
        rng = self.rng
        if self.per_day < 2:
            yearly = self.shape(self.times / YEAR)
            weekly = rng.normal(size=7)[self.times // DAY % 7] * self.between(0.1, 3)
            return standard(yearly + weekly * (self.per_day == 1 and self.chance(0.6)))
        period = HOUR if self.cadence < 26_000 and self.chance(0.5) else DAY
        turns = self.times / period + rng.random()
        phase = turns + self.between(0.0005, 0.03) * self.chance(0.7) * lag(self.wander(self.per_day), self.per_day / 8)
        cycle = self.shape(phase)
        if self.chance(0.4):
            cycle += self.between(0.1, 0.7) * np.tanh(self.wander(20 * self.per_day)) * self.shape(phase)
        if self.chance(0.55):
            day = turns.astype(np.int64) - int(turns[0])
            rest = rng.uniform(0, 1) * cycle + self.between(0.1, 0.8) * self.shape(phase) - rng.uniform(0, 1)
            resting = (day % 7 >= rng.integers(5, 7)) | (rng.random(day[-1] + 1) < 0.025)[day]
            cycle = cycle + lag(resting.astype(float), self.per_day * self.between(0.002, 0.1)) * (rest - cycle)
            cycle += self.between(0.01, 0.2) * self.shape(turns / 7)
        return cycle * np.exp(
            self.between(0.02, 0.5) * lag(self.wander(self.per_day * self.between(0.5, 8)), self.per_day / 10)
        )

    def rhythm(self) -> Floats:
        """A cycle that follows no calendar, or a job that runs every few readings."""
        if self.chance(0.5):
            period = int(self.rng.choice([2, 3, 4, 5, 6, 6, 10, 12, 12, 15, 20, 24, 30, 60]))
            pattern = self.rng.normal(size=period) if self.chance(0.5) else 3.0 * (np.arange(period) == 0)
            slips = np.cumsum(self.rng.random(self.n) < self.between(1e-4, 2e-2) * self.chance(0.5))
            return pattern[(np.arange(self.n) + slips) % period] * np.exp(
                self.between(0.01, 0.5) * self.noise().clip(-4, 4)
            )
        pace = np.exp(self.between(0.002, 0.3) * self.chance(0.6) * self.wander(self.between(10, 300)))
        return self.shape(np.cumsum(pace) / self.between(4, 300))

    def events(self, every: float) -> Floats:
        """Zero, but for a positive size about once in `every` readings."""
        return np.where(
            self.rng.random(self.n) < 1 / every, np.exp(self.rng.normal(0, self.between(0.1, 1.2), self.n)), 0.0
        )

    def switching(self) -> Floats:
        """0 or 1, in spells whose lengths are steady or erratic."""
        on = self.between(1.5, 100)
        means = np.tile([on * self.between(0.5, 30), on], self.n // 2 + 1)
        lengths = np.ceil(means * np.exp(self.rng.normal(0, self.between(0.03, 1.5), len(means))))
        return (
            np.searchsorted(np.cumsum(lengths) - self.rng.random() * lengths[0], np.arange(self.n)).astype(np.float64)
            % 2
        )


def lag(values: Floats, memory: float, start: float | None = None) -> Floats:
    """What a body with a time constant of `memory` readings makes of `values`."""
    keep = memory / (1 + memory)
    return lfilter([1 - keep], [1, -keep], values, zi=[keep * (values[0] if start is None else start)])[0]


def standard(values: Floats) -> Floats:
    return (values - values.mean()) / (values.std() + 1e-12)
