"""Readings made from plain lists, for tests of the engine and of training."""

import dataclasses

import numpy as np

from streamer.forecasting.columns import Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.settings.loading import build_settings

START = 1_800_000_000_000
SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000


def engine(model=None, **settings):
    """Settings are named with `__` for the dot: `forecast__horizon=3`."""
    built = settings_with(**settings)
    return Engine(model or Model.starter(), built.forecast, built.limits)


def settings_with(**settings):
    return build_settings({key.replace("__", "."): value for key, value in settings.items()})


def stream(values, times=None, name="pump", channels=None):
    """One stream, a reading a minute unless `times` are given. `values` may have a column a channel."""
    table = np.asarray(values, float).reshape(len(values), -1)
    times = START + MINUTE * np.arange(len(table)) if times is None else times
    channels = channels or list("abcdefgh"[: table.shape[1]])
    return Readings.from_table([name], np.zeros(len(table)), times, channels, table)


def in_time_order(*parts):
    readings = Readings.concatenate(parts)
    return readings[np.argsort(readings.time, kind="stable")]


def on_topic(readings, first_offset=0):
    return dataclasses.replace(readings, offset=first_offset + np.arange(len(readings)))


def noisy_wave(count, seed=0, period=50, noise=0.05):
    return 20 + np.sin(2 * np.pi * np.arange(count) / period) + np.random.default_rng(seed).normal(0, noise, count)


def misses(values, forecasts, step=1):
    """How far each forecast of a one-channel stream lay from what came."""
    return np.abs(np.asarray(values)[step:] - forecasts.forecast[:-step, step - 1])


def unruly_fleet(seed, count=900):
    """One hot stream among quiet ones, with missing values, gaps, spikes, repeats and stamps out of order."""
    rng = np.random.default_rng(seed)
    streams = np.minimum(rng.geometric(0.45, count) - 1, 6)
    turn = np.array([np.count_nonzero(streams[:i] == streams[i]) for i in range(count)])
    times = START + 10 * MINUTE * turn + (turn > 200) * 3 * DAY
    times += rng.choice([0, -HOUR, 2 * DAY], count, p=[0.96, 0.03, 0.01])
    values = np.sin(turn[:, None] / [5, 23, 11] + streams[:, None]) * [1, 300, 0.01] + rng.normal(0, 0.003, (count, 3))
    values[:, 0] = values[:, 0].round(1) + 80 * (rng.random(count) < 0.01)
    readings = Readings.from_table([f"s{i}" for i in range(7)], streams, times, ["a", "b", "c"], values)
    readings.value[rng.random(len(readings.value)) < 0.05] = np.nan
    return on_topic(readings[np.repeat(np.arange(count), 1 + (rng.random(count) < 0.02))])
