"""What is measured, and against which reading."""

import json
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamer import Forecaster, StreamerError
from streamer.evaluation import Guess, write_report
from streamer.evaluation.scoring import rate

START, MINUTE = 1_800_000_000_000, 60_000


def signal(time):
    return np.sin((np.asarray(time) - START) / 1.3e6) + np.sin((np.asarray(time) - START) / 777)


def oracle(fold):
    forecast = signal(fold.targets)
    return Guess(forecast, forecast, forecast)


def with_holes():
    time = START + MINUTE * np.flatnonzero(np.random.default_rng(0).random(400) > 0.08)
    return pl.DataFrame({"timestamp": time, "level": signal(time)})


def monthly():
    days = pl.date_range(date(1990, 1, 1), date(2010, 1, 1), "1mo", eager=True)
    return pl.DataFrame({"timestamp": days, "level": signal(days.dt.epoch("ms").to_numpy())})


def two_cadences():
    time = START + MINUTE * np.arange(600)
    return pl.DataFrame(
        {"timestamp": time, "fast": signal(time), "slow": np.where(np.arange(600) % 5, np.nan, signal(time))}
    )


def ten_to_a_stamp():
    time = START + 100 * np.arange(600)
    return pl.DataFrame({"timestamp": time // 1000 * 1000, "level": signal(time)})


def sent_twice():
    return pl.concat([with_holes()] * 2)


@pytest.mark.parametrize("data", [with_holes, monthly, two_cadences, ten_to_a_stamp, sent_twice])
def test_a_perfect_forecaster_scores_zero_at_every_horizon(data, untrained):
    result = untrained(data(), 6, rivals={"oracle": oracle})
    (rival,) = result.comparisons
    assert rival.predictability_horizon == 6
    for scores in rival.horizons:
        assert scores.forecasts > 80
        assert (scores.mae, scores.rmse, scores.mase, scores.pinball) == (0, 0, 0, 0)
        assert (scores.skill, scores.coverage, scores.significant) == (1, 1, True)
    assert "oracle did clearly better" in " ".join(result.verdict)


def test_scores_are_those_of_the_forecasts_that_are_served(untrained):
    frame = with_holes()
    result = untrained(frame, 3, folds=2, settings={"forecast.coverage": 0.8})
    actual = frame.select(time=pl.from_epoch("timestamp", "ms").cast(pl.Datetime("ms", "UTC")), value="level")
    fold = result.folds[1]
    joined = (
        Forecaster(horizon=3, coverage=0.8)
        .forecast(frame)
        .filter(pl.col("timestamp") >= fold.test_start)
        .join(actual.rename({"value": "last"}), left_on="timestamp", right_on="time")
        .join(actual, left_on="target", right_on="time")
    )
    usual_change = actual.filter(pl.col("time") < fold.test_start)["value"].diff().abs().mean()
    for scores in (*fold.horizons, fold.overall):
        rows = joined.filter(step=scores.step) if scores.step else joined
        value, last, forecast, lower, upper = rows.select("value", "last", "forecast", "lower", "upper").to_numpy().T
        mae = np.abs(value - forecast).mean()
        quantiles = ((lower, 0.1), (forecast, 0.5), (upper, 0.9))
        expected = {
            "forecasts": len(rows),
            "mae": mae,
            "rmse": np.sqrt(np.square(value - forecast).mean()),
            "mase": mae / usual_change,
            "pinball": np.mean([(value - edge) * (share - (value < edge)) for edge, share in quantiles]),
            "coverage": ((lower <= value) & (value <= upper)).mean(),
            "skill": 1 - mae / np.abs(value - last).mean(),
        }
        assert {name: getattr(scores, name) for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_stamps_that_jitter_are_still_matched(hourly, cycles, untrained):
    frame = hourly(level=cycles(300))
    result = untrained(frame.with_columns(pl.col("timestamp") + np.random.default_rng(0).integers(0, 9000, 300)), 4)
    assert result.data.matched > 0.95
    assert result.predictability_horizon == 4


def test_a_channels_units_do_not_sway_the_overall_skill(hourly, cycles, untrained):
    walk = np.random.default_rng(0).normal(size=400).cumsum()
    small, large = (untrained(hourly(cycle=cycles(400), walk=unit * walk), 2) for unit in (1, 1e6))
    assert large.overall.skill == pytest.approx(small.overall.skill, abs=0.01)
    assert {channel.name: channel.predictability_horizon for channel in large.channels} == {"cycle": 2, "walk": 0}
    assert any(sentence.endswith("better on walk.") for sentence in large.verdict)


def test_the_predictability_horizon_ends_where_skill_first_falls(hourly, untrained):
    values = np.random.default_rng(0).normal(size=200).cumsum()
    skills = np.array([0.5, 0.15, 0.07, 0.02, 0.9, -0.1])

    def partial(fold):
        actual = values[np.minimum(fold.origins[:, None] + np.arange(1, 7), 199)]
        return Guess(fold.last[:, None] + skills * (actual - fold.last[:, None]))

    usual, strict = (
        untrained(hourly(level=values), 6, rivals={"partial": partial}, **options).comparisons[0]
        for options in ({}, {"threshold": 0.1})
    )
    assert [scores.skill for scores in usual.horizons] == pytest.approx(skills)
    ratings = [scores.rating for scores in usual.horizons]
    assert ratings == ["strong", "moderate", "marginal", "none", "strong", "worse than the baseline"]
    assert (usual.predictability_horizon, strict.predictability_horizon) == (3, 2)
    assert rate(0) == "none"


def test_streams_are_ranked_and_priming_is_measured(hourly, cycles, untrained):
    values = np.column_stack([np.random.default_rng(0).normal(size=700).cumsum(), cycles(700, 2)])
    result = untrained(hourly(["walk", "a", "b"], level=values), 2)
    assert result.streams[-1].name == "walk"
    assert result.streams[0].skill > 0.5 > 0.05 > result.streams[-1].skill
    ages = result.priming.ages
    assert ages[0].reset_skill == pytest.approx(0, abs=0.1)
    assert ages[0].extra_error > 0.3 > ages[-1].extra_error
    assert result.priming.early_extra_error > 0.1
    assert result.priming.catch_up is None or result.priming.catch_up > 8


def test_pandas_and_polars_frames_give_the_same_result(hourly, cycles, untrained):
    frame = hourly(level=cycles(120))
    indexed = pd.DataFrame({"level": frame["level"]}, pd.to_datetime(frame["timestamp"].to_numpy(), unit="ms"))
    result = untrained(indexed)
    assert result.horizons == untrained(frame).horizons
    assert result.to_frame()["step"].to_list() == list(range(1, 13))


AWKWARD = {
    "constant": lambda hourly: hourly(level=np.full(100, 7.0)),
    "one step": lambda hourly: hourly(level=np.where(np.arange(100) < 80, 7.0, 8.0)),
    "huge": lambda hourly: hourly(level=np.where(np.arange(100) % 9, 1e25 * np.sin(np.arange(100)), 1e308)),
    "shortest": lambda hourly: hourly(level=np.sin(np.arange(20))),
    "late channel": lambda hourly: hourly(a=np.sin(np.arange(100)), b=np.where(np.arange(100) > 97, 1.0, np.nan)),
    "ends in repeats": lambda hourly: hourly(level=np.sin(np.arange(90)))[[*range(90), *[89] * 30]],
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data_gets_a_verdict(kind, hourly, untrained, tmp_path):
    result = untrained(AWKWARD[kind](hourly), 2, compare="baselines,starter,reset")
    assert [entry["step"] for entry in json.loads(result.to_json())["horizons"]] == [1, 2]
    assert np.isfinite([rival.overall.mae for rival in result.comparisons]).all()
    assert "nan" not in " ".join(result.verdict)
    if kind == "constant":
        assert (result.predictability_horizon, result.overall.skill, result.overall.p_value) == (0, 0, 1)
        write_report(result, tmp_path / "report.html")
        assert "move too little" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 60}, "has 100 readings, and a horizon of 60 needs 136"),
        ({"horizon": 0}, "forecast.horizon"),
        ({"horizon": 4, "gap": 3}, "at least the horizon"),
        ({"gap": 50}, "nothing to train on"),
        ({"horizon": 4, "folds": 9}, "Give --folds 4"),
        ({"folds": 0}, "from 1 to 20"),
        ({"threshold": 5}, "give 0.05"),
        ({"window": "rolling"}, "expanding or sliding"),
        ({"values": 5}, "at least 1000"),
        ({"compare": "ridge,grue"}, "The nearest is gru"),
        ({"rivals": {"mine": lambda fold: Guess(fold.last)}}, "mine must give a finite number for each"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_remedy(options, message, hourly, cycles, untrained):
    with pytest.raises(StreamerError, match=message):
        untrained(hourly(level=cycles(100)), **options)


def test_more_data_than_the_limit_is_sampled(hourly, cycles, untrained):
    result = untrained(hourly(level=cycles(500, 5)), 2, values=1000)
    assert (result.data.readings, result.data.streams) == (1000, 5)
    assert "sample of the 2,500 readings" in result.notes[0]


def test_thinned_origins_give_about_the_same_scores(hourly, cycles, untrained, monkeypatch):
    frame = hourly(level=cycles(600, 4))
    whole = untrained(frame, 4)
    monkeypatch.setattr("streamer.evaluation.folds._MOST_FORECASTS", 2000)
    thinned = untrained(frame, 4)
    assert thinned.overall.forecasts < 0.6 * whole.overall.forecasts
    assert thinned.overall.skill == pytest.approx(whole.overall.skill, abs=0.02)
