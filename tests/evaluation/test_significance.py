"""The Diebold-Mariano test: the same as an independent library's, and honest about luck."""

import numpy as np
import pytest
from temporalcv import dm_test

from streamer.evaluation import Guess, backtest
from streamer.evaluation.significance import Periods
from streamer.training.statistics import diebold_mariano


@pytest.mark.parametrize(("count", "horizon"), [(30, 1), (50, 4), (200, 12), (1000, 48)])
@pytest.mark.parametrize("size", [0.7, 1.0, 1.2])
def test_it_agrees_with_temporalcv(count, horizon, size):
    noise = np.random.default_rng(count).normal(size=(2, count + horizon - 1))
    ours, theirs = (np.convolve(part, np.ones(horizon), "valid") for part in noise)
    expected = dm_test(size * ours, theirs, h=horizon, loss="absolute", alternative="less")
    found = diebold_mariano(np.abs(size * ours) - np.abs(theirs), horizon)
    assert found == pytest.approx((expected.statistic, expected.pvalue), rel=1e-9)


def test_a_backtests_p_values_agree_with_temporalcv(hourly, untrained):
    values = np.random.default_rng(1).normal(size=400).cumsum()

    def damped(fold):
        return Guess(np.tile(0.97 * fold.last[:, None], 6))

    (rival,) = untrained(hourly(level=values), 6, folds=1, rivals={"damped": damped}).comparisons
    for scores in rival.horizons:
        last, actual = values[200 : -scores.step], values[200 + scores.step :]
        expected = dm_test(actual - 0.97 * last, actual - last, h=scores.lags + 1, loss="absolute", alternative="less")
        assert scores.lags >= scores.step - 1
        assert (scores.statistic, scores.p_value) == pytest.approx((expected.statistic, expected.pvalue), rel=1e-9)


def test_a_steady_lead_is_significant_where_the_variance_degenerates():
    assert diebold_mariano(np.full(50, -1.0), 4).p_value == 0
    assert diebold_mariano(np.zeros(50), 4).p_value == 1
    assert diebold_mariano(np.tile([-1.0, -3.0, -2.0], 20)[:-1], 12).p_value < 1e-6


@pytest.mark.parametrize(("step", "jitter"), [(1, 0), (1, 900), (8, 0), (8, 900)])
def test_equal_forecasters_seldom_differ_although_the_streams_move_together(step, jitter):
    random, moments, streams, trials = np.random.default_rng(step), 200, 10, 600
    times = 1000 * np.arange(moments + step)[:, None] + random.integers(0, jitter + 1, (moments + step, streams))
    until = np.stack([times[ahead : ahead + moments].ravel() for ahead in range(1, step + 1)], 1)
    periods = Periods(times[:moments].ravel(), until, np.ones(until.shape, bool))

    def losses():
        shocks = random.normal(size=(moments + step, 1)) + 0.2 * random.normal(size=(moments + step, streams))
        walk = shocks.cumsum(0)
        return np.abs(walk[step:] - walk[:-step]).reshape(-1, 1)

    found = [periods.test(np.tile(losses() - losses(), step), slice(step - 1, step)) for _ in range(trials)]
    assert 0.02 < np.mean([test.p_value < 0.05 for test in found]) < 0.08


def test_copies_of_a_stream_add_no_evidence(hourly, cycles, untrained):
    values = cycles(200, noise=3)
    one, many = (untrained(hourly(level=np.tile(values, copies)), 3) for copies in (1, 12))
    assert many.overall.forecasts == 12 * one.overall.forecasts
    assert [s.statistic for s in many.horizons] == pytest.approx([s.statistic for s in one.horizons], rel=1e-3)


def test_random_walks_are_unpredictable(hourly, untrained):
    results = []
    for seed in range(15):
        random = np.random.default_rng(seed)
        shocks = random.normal(size=(400, 1)) + 0.3 * random.normal(size=(400, 2))
        results.append(untrained(hourly(level=shocks.cumsum(0)), 4, folds=1))
    assert [result.predictability_horizon for result in results] == [0] * 15
    assert np.mean([scores.significant for result in results for scores in result.horizons]) <= 0.08


def test_retraining_finds_no_skill_in_a_random_walk(hourly):
    walk = np.random.default_rng(0).normal(size=1200).cumsum()
    result = backtest(hourly(level=walk), 3, compare="none", folds=1, settings={"training.steps": 40})
    assert result.folds[0].training.curves
    assert result.predictability_horizon == 0
    assert "does not beat the last value" in result.verdict[0]
    assert result.deploy["forecast"]["horizon"] == 1
