"""The starter model on series whose best forecast is known."""

import numpy as np
import pytest

from testbed.series import HOUR, START, engine, misses, noisy_wave, stream


def test_two_tones_are_forecast_almost_exactly():
    t = np.arange(-5, 500)
    tones = np.sin(0.02 * t) + 0.3 * np.sin(0.5 * t)
    readings = stream(np.c_[tones[5:], tones[:-5] + np.random.default_rng(0).normal(0, 0.1, 500)])
    forecast = engine().forecast(readings).forecast[::2, 0]
    assert np.sqrt(np.mean((forecast[400:-1] - tones[406:]) ** 2)) < 0.01


def test_a_random_walk_shows_no_skill_and_no_harm():
    answer = engine().forecast(stream(np.random.default_rng(1).normal(size=20_000).cumsum()))
    assert 0.995 < np.nansum(answer.error) / np.nansum(answer.naive_error) <= 1.01


def test_a_weekly_pattern_is_forecast_four_days_ahead():
    hours = np.arange(24 * 7 * 10)
    pattern = 50 + 20 * np.sin(hours / 24 * 2 * np.pi) * np.where(hours // 24 % 7 < 5, 1, 0.2)
    values = pattern + np.random.default_rng(0).normal(size=len(hours))
    answer = engine(forecast__horizon=96).forecast(stream(values, START + HOUR * hours))
    for step in (1, 5, 12, 24, 37, 60, 96):
        assert misses(values, answer, step)[-336:].mean() < 1.8


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.95, 0.99])
def test_bands_hold_their_coverage_while_the_noise_drifts(coverage):
    rng = np.random.default_rng(2)
    noise = np.concatenate([rng.uniform(-1, 1, 4000), rng.standard_t(2.5, 4000) * np.geomspace(1, 30, 4000)])
    values = 1000 + noise + 3 * np.sin(np.arange(8000) / 40)
    answer = engine(forecast__coverage=coverage, forecast__horizon=12).forecast(stream(values))
    assert (answer.lower <= answer.forecast).all() and (answer.forecast <= answer.upper).all()
    for step, slack in ((1, 0.025), (12, 0.05)):
        inside = (answer.lower[:-step, step - 1] <= values[step:]) & (values[step:] <= answer.upper[:-step, step - 1])
        assert abs(inside[500:4000].mean() - coverage) < slack and abs(inside[4500:].mean() - coverage) < slack


@pytest.mark.parametrize("kind", ["wave", "heavy tails", "quantised", "switching"])
def test_ordinary_readings_are_rarely_anomalies(kind):
    rng = np.random.default_rng(3)
    values = {
        "wave": noisy_wave(10_000),
        "heavy tails": rng.standard_t(2, 10_000),
        "quantised": noisy_wave(10_000, period=900, noise=0.01).round(1),
        "switching": 100.0 * (np.cumsum(rng.random(10_000) < 0.03) % 2) + rng.normal(size=10_000),
    }[kind]
    assert np.mean(engine().forecast(stream(values)).anomaly > 1) < 0.005
