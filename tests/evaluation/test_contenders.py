"""Each contender does what its name says."""

import numpy as np
import pytest

from streamer import Forecaster
from streamer.evaluation import backtest
from streamer.evaluation.contenders import serving
from streamer.evaluation.contenders.strategies import Recursive
from streamer.settings.loading import build_settings


def by_name(result):
    return {rival.name: rival for rival in result.comparisons}


def test_baselines_are_exact_on_what_they_model(hourly, untrained):
    day = np.random.default_rng(0).normal(size=24)
    rivals = by_name(untrained(hourly(level=np.tile(day, 40)), 30, compare="baselines"))
    assert {scores.skill for scores in rivals["last-value"].horizons} == {0}
    assert {scores.mae for scores in rivals["seasonal-naive"].horizons} == {0}
    assert rivals["ridge"].overall.skill > 0.97
    assert rivals["ridge"].overall.coverage is None


def test_seasonal_naive_takes_the_week_where_that_repeats_better(hourly, untrained):
    week = np.random.default_rng(0).normal(size=168)
    assert untrained(hourly(level=np.tile(week, 4)), 2, compare="seasonal-naive").comparisons[0].overall.mae == 0


def test_a_promoted_model_serves_the_fold(hourly):
    walk = np.random.default_rng(0).normal(size=1603).cumsum()
    frame = hourly(leader=walk[3:], follower=walk[:-3])
    result = backtest(frame, 2, folds=1, compare="starter,reset", settings={"training.steps": 24})
    assert result.folds[0].training.verdict == "promoted"
    assert {channel.name: channel.overall.skill > 0.5 for channel in result.channels} == {
        "leader": False,
        "follower": True,
    }
    starter = by_name(result)["starter"]
    assert starter.differs and starter.streamer_lead > 0.2
    assert by_name(result)["reset"].overall.skill > starter.overall.skill


def test_strategies_and_networks_learn_a_cycle(hourly, cycles, monkeypatch):
    trained, train_round = [], serving.train_round

    def watched(readings, model, settings, start, progress, only_step):
        result = train_round(readings, model, settings, start, progress, only_step)
        shape = result.candidate.shape
        trained.append((shape.cell, shape.layers, settings.forecast.horizon, only_step))
        return result

    monkeypatch.setattr(serving, "train_round", watched)
    settings = {"training.steps": 40, "training.every": "off"}
    frame = hourly(a=cycles(400, 2), b=cycles(400, 2, seed=1))
    rivals = by_name(backtest(frame, 3, folds=1, compare="strategies,networks", settings=settings))
    assert not [name for name, rival in rivals.items() if rival.horizons[-1].skill < 0.5]
    assert len({rival.overall.mae for name, rival in rivals.items() if name != "lstm"}) == 8
    assert trained == [
        ("lstm", 1, 3, None),
        *(("lstm", 1, step, step) for step in (1, 2, 3)),
        ("lstm", 1, 1, None),
        *((*shape, 3, None) for shape in (("rnn", 1), ("gru", 1), ("lstm", 1), ("lstm", 2))),
    ]


def test_recursive_forecasts_are_those_of_a_forecaster_fed_its_own(hourly, cycles):
    # Too short to train on, so both use the starter.
    frame, seen = hourly(a=cycles(44, 2), b=cycles(44, 2, seed=1)), []
    recursive = Recursive(build_settings({}))
    result = backtest(
        frame, 4, folds=1, compare="gru", rivals={"mine": lambda fold: seen.append(recursive(fold)) or seen[0]}
    )
    assert "too few new readings to train gru" in result.notes[0]

    forecaster = Forecaster()
    forecaster.prime(frame[:-1])
    stream, time, *values = frame.row(-1)
    for expected in seen[0].forecast[-2:].T:
        outlook = forecaster.update(stream, time, dict(zip("ab", values, strict=True)))
        time, values = outlook["a"].targets[0], [outlook[name].forecast[0] for name in "ab"]
        assert values == pytest.approx(expected, rel=1e-4)
