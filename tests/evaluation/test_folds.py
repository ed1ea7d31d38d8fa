"""Nothing is fitted on, or forecast from, what came later."""

import itertools
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from streamer.evaluation import backtest, contenders
from streamer.evaluation.contenders import serving
from streamer.evaluation.folds import make_folds
from streamer.evaluation.plan import Plan
from streamer.formats.files import read_file
from streamer.settings.loading import build_settings

BRIEF = {"training.steps": 8}


def changed_after(frame, time):
    later = pl.col("timestamp") > time
    return frame.with_columns(
        pl.when(later).then(-100 * pl.col(name)).otherwise(name).alias(name) for name in ("a", "b")
    )


@pytest.mark.parametrize("window", ["expanding", "sliding"])
def test_changing_data_after_a_folds_end_changes_nothing_in_it(window, hourly, cycles):
    frame = hourly(a=cycles(480, 2), b=cycles(480, 2, seed=1))
    options = {"folds": 2, "window": window, "compare": "none", "settings": BRIEF}
    before = backtest(frame, 3, **options)
    after = backtest(changed_after(frame, 1000 * before.folds[0].test_end.timestamp()), 3, **options)
    assert before.folds[0].training.curves
    assert after.folds[0] == before.folds[0]
    assert after.folds[1].training == before.folds[1].training
    assert after.folds[1].overall != before.folds[1].overall


def test_no_contender_looks_past_an_origin(hourly, cycles):
    frame = hourly(a=cycles(260, 2), b=cycles(260, 2, seed=1))
    settings, turn = build_settings({**BRIEF, "forecast.horizon": 2}), frame["timestamp"][400]

    def forecasts(data):
        (fold,) = make_folds(read_file(data, settings).readings, settings, Plan(folds=1))
        streamer = serving.Served(serving.Trainer(settings, gated=True))
        field = {"streamer": streamer, **contenders.choose(["all"], streamer)}
        return {name: contender(fold).forecast for name, contender in field.items()}, fold.history.time[fold.origins]

    (before, time), (after, _) = forecasts(frame), forecasts(changed_after(frame, turn))
    assert len(before) == 15
    for name in before:
        np.testing.assert_allclose(after[name][time <= turn], before[name][time <= turn], rtol=1e-5, err_msg=name)
        assert not np.allclose(after[name][time > turn], before[name][time > turn]), name


@pytest.mark.parametrize(("window", "gap"), [("expanding", None), ("sliding", 10)])
def test_the_trainer_gets_its_window_and_nothing_of_the_gap(window, gap, hourly, cycles, monkeypatch):
    rounds, train_round = [], serving.train_round

    def watched(readings, model, settings, start, *others):
        rounds.append((readings.time, list(start)))
        return train_round(readings, model, settings, start, *others)

    monkeypatch.setattr(serving, "train_round", watched)
    frame = hourly(level=cycles(180))
    folds = backtest(frame, 4, folds=3, window=window, gap=gap, compare="none", settings=BRIEF).folds
    hours = [((time - frame["timestamp"][0]) // 3_600_000).tolist() for time, _ in rounds]
    if window == "expanding":
        assert hours == [list(range(end - 4)) for end in (90, 120, 150)]
    else:
        assert hours == [list(range(end - 90, end - 10)) for end in (90, 120, 150)]
        assert [warm for _, warm in rounds] == [[], ["pump-0"], ["pump-0"]]
    assert {fold.test_start - fold.training_end for fold in folds} == {timedelta(hours=(gap or 4) + 1)}
    assert {b.test_start - a.test_end for a, b in itertools.pairwise(folds)} == {timedelta(hours=1)}


def test_readings_that_the_engine_refuses_are_neither_origins_nor_truth(hourly, cycles, untrained):
    frame = hourly(level=cycles(200))
    late = frame[[20, 140]].with_columns(level=1000.0)
    as_arrived = pl.concat([frame[:50], late[0], frame[50:150], late[1], frame[150:]])
    found = untrained(as_arrived, 2, folds=1, settings={"input.files.as_arrived": True})
    assert found.overall.forecasts == 99 + 98
    assert found.overall.mae == pytest.approx(untrained(frame, 2, folds=1).overall.mae, rel=1e-3)
