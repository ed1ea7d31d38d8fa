"""A round of retraining: what it learns, and what it refuses."""

import dataclasses

import numpy as np
import pytest
import torch

from streamer.errors import StreamerError
from streamer.forecasting.admission import NEVER
from streamer.forecasting.model import Model
from streamer.forecasting.network import Network
from streamer.settings.learning import NetworkSettings
from streamer.training import round as rounds
from streamer.training.objective import Span, predict
from streamer.training.round import train_round
from streamer.training.tape import record
from testbed.series import (
    MINUTE,
    START,
    engine,
    in_time_order,
    noisy_wave,
    on_topic,
    settings_with,
    stream,
    unruly_fleet,
)

QUICK = {"training__steps": 40}


def follower(count, seed=0):
    """b repeats a's random walk three readings later. c is a walk of its own."""
    rng = np.random.default_rng(seed)
    walk, other = rng.normal(size=(2, count + 3)).cumsum(1)
    return stream(np.c_[walk[3:], walk[:-3] + rng.normal(0, 0.1, count), other[3:]])


def relative_errors(model, readings, history):
    served = engine(model)
    served.prime(readings[:history])
    answer = served.forecast(readings[history:])
    channel = answer.readings.channel
    return np.bincount(channel, answer.error) / np.bincount(channel, answer.naive_error)


@pytest.fixture(scope="module")
def learned():
    return train_round(follower(8000)[:2000], Model.starter(), settings_with(training__steps=200))


def test_a_channel_that_leads_another_is_found_and_used(learned):
    assert learned.promoted and learned.report.leaders == {"b": ["a"]}
    walk, led, lone = relative_errors(learned.candidate, follower(8000), 2000)
    assert led <= 0.3 and max(walk, lone) <= 1.01


def test_the_report_has_the_span_the_curves_and_the_scores(learned):
    report = learned.report
    assert (report.first, report.last, report.streams, report.values) == (START, START + 1999 * MINUTE, 1, 6000)
    assert report.curves and report.p_value < 0.05
    assert report.scores["candidate_error"] < report.scores["serving_error"]
    assert START < learned.candidate.trained_until < report.last


def test_a_round_is_skipped_until_there_are_readings_that_the_serving_model_has_not_seen(learned):
    seen = follower(8000)[:1770]
    for readings in (seen, seen[:30], seen[:0]):
        again = train_round(readings, learned.candidate, settings_with(**QUICK))
        assert (again.candidate, again.report.verdict) == (None, "skipped") and "Too few" in again.report.reason


def test_the_gate_readings_do_not_shape_the_candidate():
    readings = follower(1000)
    mirrored = readings.value.reshape(-1, 3).copy()
    mirrored[-90:] = 2 * mirrored[-91] - mirrored[-90:]
    changed = dataclasses.replace(readings, value=mirrored.ravel())
    one, other = (train_round(batch, Model.starter(), settings_with(**QUICK)) for batch in (readings, changed))
    assert one.candidate.id == other.candidate.id


def test_a_device_whose_clock_runs_years_ahead_is_left_out():
    readings = in_time_order(*(stream(noisy_wave(300, seed), name=str(seed)) for seed in range(4)))
    ahead = dataclasses.replace(readings, time=readings.time + 10**11 * (readings.stream == 0))
    trained = train_round(ahead, Model.starter(), settings_with(**QUICK))
    assert trained.report.streams == 3 and trained.candidate.trained_until < readings.time[-1]


def test_the_seed_decides_the_candidate():
    readings = stream(noisy_wave(1000, period=7).round(1))
    ids = [
        train_round(readings, Model.starter(), settings_with(**QUICK, training__seed=seed)).candidate.id
        for seed in (1, 1, 2)
    ]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("poison", [1.0, float("nan")])
def test_a_junk_candidate_is_refused(monkeypatch, poison):
    fit = rounds.fit

    def spoiled(*arguments):
        fitted = fit(*arguments)
        fitted.network.out_weight.data += poison * torch.randn_like(fitted.network.out_weight)
        return fitted

    monkeypatch.setattr(rounds, "fit", spoiled)
    assert train_round(stream(noisy_wave(1000)), Model.starter(), settings_with(**QUICK)).report.verdict == "refused"


def test_training_on_a_lone_random_walk_does_no_harm():
    walk = stream(np.random.default_rng(5).normal(size=12_000).cumsum())
    trained = train_round(walk[:3000], Model.starter(), settings_with(**QUICK))
    assert relative_errors(trained.candidate, walk, 3000)[0] <= 1.01


@pytest.mark.parametrize(("cell", "layers"), [("gru", 1), ("rnn", 1), ("lstm", 2)])
def test_a_shape_with_no_starter_is_trained_and_serves(cell, layers):
    settings = settings_with(**QUICK, network__cell=cell, network__layers=layers, network__units=24)
    trained = train_round(follower(3000)[:2000], Model.starter(), settings)
    assert trained.promoted and trained.candidate.shape == settings.network
    assert relative_errors(trained.candidate, follower(3000), 2000)[1] < 0.4


def test_the_learning_rate_can_be_searched_for():
    done = []
    settings = settings_with(training__steps=16, training__learning_rate="search")
    report = train_round(follower(600), Model.starter(), settings, progress=lambda *step: done.append(step)).report
    assert report.learning_rate in (0.002, 0.0007, 0.006) and done[-1] == (24, 24)


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(StreamerError, match=r"training\.device"):
        train_round(follower(600), Model.starter(), settings_with(training__device="cuda:99"))


@pytest.mark.parametrize("seed", range(3))
def test_training_sees_what_serving_computes(seed):
    """The network gives the same output on the tape as it gave while serving, in whatever batches."""
    torch.manual_seed(seed)
    model = Model(Network(NetworkSettings(), 1), {"a": ["b"]})
    model.network.lead_weight.normal_(0, 0.1)
    readings, served, outputs = unruly_fleet(seed), engine(model, forecast__horizon=3), []
    hook = model.network.register_forward_hook(lambda _, __, output: outputs.append(output[0]))
    for first in range(0, len(readings), 37):
        served.forecast(readings[first : first + 37])
    hook.remove()
    tape = record(readings, model, settings_with(forecast__horizon=3))
    on_tape = predict(model.network, tape, torch.arange(len(tape)))[0]
    np.testing.assert_allclose(on_tape.sort(0)[0], torch.cat(outputs).sort(0)[0], rtol=1e-4, atol=1e-4)


def test_a_tape_that_starts_from_saved_rows_has_warm_features():
    readings = on_topic(in_time_order(stream(noisy_wave(600)), stream(noisy_wave(600, 1), name="fan")))
    earlier = engine()
    earlier.prime(readings[:800])
    start = dict(zip(["pump", "fan"], earlier.dump(["pump", "fan"]), strict=True))
    whole = record(readings, Model.starter(), settings_with())
    resumed = record(readings[800:], Model.starter(), settings_with(), start)
    later = whole.time >= readings.time[800]
    assert torch.equal(resumed.inputs, whole.inputs[later]) and len(Span(-NEVER, NEVER).rows(resumed)) == 398
