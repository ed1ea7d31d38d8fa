"""Laws that hold for any readings."""

import copy
import dataclasses
import itertools

import numpy as np
import pytest
import torch

from streamer.errors import StreamerError
from streamer.forecasting.columns import Outcome, Readings
from streamer.forecasting.engine import forecast_together
from streamer.forecasting.model import Model
from streamer.forecasting.network import Network
from streamer.forecasting.rows import describe
from streamer.settings.learning import NetworkSettings
from testbed.series import MINUTE, START, engine, in_time_order, noisy_wave, on_topic, stream, unruly_fleet

SHAPES = [None, NetworkSettings(cell="gru", layers=2, units=12), NetworkSettings(cell="rnn", units=40)]
seeds = pytest.mark.parametrize("seed", range(6))


def model_for(seed):
    """The starter, or a random network of another shape in which channels lead each other."""
    if (shape := SHAPES[seed % 3]) is None:
        return Model.starter()
    torch.manual_seed(seed)
    network = Network(shape, 2)
    network.lead_weight.data.normal_(0, 0.05)
    return Model(network, {"a": ["b", "c"], "b": []})


def columns(*answers):
    """Everything that callers see, a row a value."""

    def rows(answer):
        owners = answer.readings.owners()
        paths = answer.forecast, answer.lower, answer.upper
        return np.column_stack([answer.outcome[owners], answer.warm[owners], answer.anomaly, *paths]), answer.targets

    return [np.concatenate(part) for part in zip(*map(rows, answers), strict=True)]


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours[0][:, 2], theirs[0][:, 2], rtol=1e-3, atol=2e-3)
    np.testing.assert_allclose(np.delete(ours[0], 2, 1), np.delete(theirs[0], 2, 1), rtol=1e-4, atol=1e-3)
    np.testing.assert_array_equal(ours[1], theirs[1])


def restored(old, model=None, **settings):
    new, names = engine(model or old.model, **settings), old.take_changes()[0]
    assert new.load(names, old.dump(names)) == []
    new.clock = old.clock
    return new


@seeds
def test_any_split_into_batches_gives_the_same_forecasts(seed):
    readings = unruly_fleet(seed)
    whole, pieces = (engine(model_for(seed), forecast__horizon=5) for _ in range(2))
    edges = [0, *np.sort(np.random.default_rng(seed).integers(len(readings), size=4**seed % 300)), len(readings)]
    answers = [pieces.forecast(readings[first:end]) for first, end in itertools.pairwise(edges)]
    assert_same(columns(*answers), columns(whole.forecast(readings)))
    assert {Outcome.FORECAST, Outcome.LATE, Outcome.DUPLICATE} <= {o for answer in answers for o in answer.outcome}


@seeds
def test_engines_that_share_batches_forecast_as_they_would_alone(seed):
    fleets = [unruly_fleet(seed + other) for other in range(3)]  # Their streams have the same names.
    together, alone = ([engine(model_for(seed), forecast__horizon=5) for _ in fleets] for _ in range(2))
    cuts = np.sort(np.random.default_rng(seed).integers(880, size=(2 + 5 * seed, len(fleets))), 0)
    for turn, (firsts, ends) in enumerate(itertools.pairwise([[0] * len(fleets), *cuts])):
        if turn == len(cuts) // 2:
            for one in together + alone:
                one.use(model_for(seed + 1))
        pieces = [fleet[first:end] for fleet, first, end in zip(fleets, firsts, ends, strict=True)]
        edges = np.cumsum([0, *map(len, pieces)]).tolist()
        joint = forecast_together(together, Readings.concatenate(pieces), list(map(slice, edges, edges[1:])))
        apart = [one.forecast(piece) for one, piece in zip(alone, pieces, strict=True)]
        assert_same(columns(joint), columns(*apart))


def test_a_stream_that_expires_within_a_batch_keeps_its_leaders_until_then():
    table = np.random.default_rng(0).normal(size=(60, 3)).cumsum(0)
    times = START + MINUTE * (np.arange(60) + 600 * (np.arange(60) >= 40))
    readings = on_topic(in_time_order(stream(table, times), stream(noisy_wave(660), name="other")))
    whole, pieces = (engine(model_for(1), limits__idle="2h") for _ in range(2))
    assert_same(
        columns(pieces.forecast(readings[:200]), pieces.forecast(readings[200:])), columns(whole.forecast(readings))
    )
    assert 20 in whole.depths()


@seeds
def test_stopping_and_restoring_equals_never_stopping(seed):
    readings, cut = unruly_fleet(seed), 100 + 120 * seed
    running = engine(model_for(seed), forecast__horizon=5)
    running.forecast(readings[:cut])
    again = restored(running, forecast__horizon=5)
    assert_same(columns(again.forecast(readings[cut:])), columns(running.forecast(readings[cut:])))


@seeds
def test_a_replay_over_rows_of_mixed_ages_and_models_rebuilds_the_same_state(seed):
    readings, (first, second) = unruly_fleet(seed), (model_for(seed), model_for(seed + 1))
    running = engine(first)
    running.forecast(readings[:300])
    names, clock = running.take_changes()[0], running.clock
    rows = running.dump(names[:3])
    running.forecast(readings[300:400])
    running.use(second)
    running.forecast(readings[400:500])
    rows += running.dump(names[3:])
    running.forecast(readings[500:600])

    again = engine(first)
    again.load(names, rows)
    again.clock = clock
    assert Outcome.REPLAYED in again.forecast(readings[300:400]).outcome
    again.use(second)
    again.prime(readings[400:600])
    assert_same(columns(again.forecast(readings[600:])), columns(running.forecast(readings[600:])))


@seeds
def test_primed_state_equals_served_state(seed):
    readings = unruly_fleet(seed)
    primed, served = engine(model_for(seed)), engine(model_for(seed))
    primed.prime(readings[:600])
    for first in range(0, 600, 50):
        served.forecast(readings[first : first + 50])
    assert_same(columns(primed.forecast(readings[600:])), columns(served.forecast(readings[600:])))


@seeds
def test_later_readings_never_change_an_earlier_forecast(seed):
    readings = unruly_fleet(seed)
    values = readings.starts[500]
    changed = dataclasses.replace(readings, value=np.append(readings.value[:values], 1e3 - readings.value[values:]))
    one, other = (columns(engine(model_for(seed)).forecast(batch)) for batch in (readings, changed))
    assert_same([part[:values] for part in one], [part[:values] for part in other])


@seeds
def test_a_longer_horizon_does_not_change_the_first_step(seed):
    short, long = (engine(model_for(seed), forecast__horizon=h).forecast(unruly_fleet(seed)) for h in (1, 30))
    np.testing.assert_allclose(long.upper[:, :1], short.upper, rtol=1e-4, atol=1e-3)


@seeds
def test_no_values_or_times_make_output_that_is_not_finite_or_harm_another_stream(seed):
    rng = np.random.default_rng(seed)
    extremes = [0, -0.0, 5e-324, 1e-300, 1e-38, 1e-30, 1, 1e15, 1e29, -1e30, 3.4e38, 1e308, np.inf, -np.inf]
    values = rng.choice(extremes[: 5 + 2 * seed], (3000, 3))[np.cumsum(rng.random(3000) < 0.5)] * rng.choice(
        [1, 0.7], (3000, 3)
    )
    gaps = rng.choice([0, 1, 60_000, -60_000, 10**10, -(10**11)], 3000, p=[0.1, 0.1, 0.76, 0.02, 0.015, 0.005])
    wild, calm = stream(values, gaps.cumsum(), name="wild"), stream(noisy_wave(300))
    readings = Readings.concatenate([wild[:1500], calm, wild[1500:]])
    answer = engine(model_for(seed), forecast__horizon=13).forecast(readings)
    owners = readings.owners()
    taken = (answer.outcome[owners] == Outcome.FORECAST) & (np.abs(readings.value) <= 1e30)
    assert np.isfinite([answer.forecast[taken], answer.lower[taken], answer.upper[taken]]).all()
    assert (answer.lower[taken] <= answer.forecast[taken]).all() and (
        answer.forecast[taken] <= answer.upper[taken]
    ).all()
    assert not np.isinf([answer.anomaly, answer.error, answer.naive_error]).any()
    alone = engine(model_for(seed), forecast__horizon=13).forecast(calm)
    np.testing.assert_allclose(answer.forecast[readings.stream[owners] == 1], alone.forecast, atol=1e-4)


def test_after_a_swap_the_error_is_within_one_percent_of_a_model_that_served_all_along():
    fleet = in_time_order(*(stream(noisy_wave(208, seed, 20 + seed / 2), name=str(seed)) for seed in range(150)))
    network = copy.deepcopy(Model.starter().network)
    torch.manual_seed(0)
    for weights in network.recurrent.parameters():
        weights.data += 0.3 * weights.std() * torch.randn_like(weights)
    swapped, all_along = engine(Model(network)), engine()
    errors = []
    for served in (swapped, all_along):
        served.prime(fleet[: 150 * 199])
        served.use(Model.starter())
        errors.append(served.forecast(fleet[150 * 199 :]).error[150:].sum())
    assert errors[0] != errors[1] and abs(errors[0] / errors[1] - 1) < 0.01


def test_a_row_shows_the_hidden_and_cell_state():
    served = engine()
    served.forecast(stream(noisy_wave(60), channels=["température"]))
    series = describe(served.dump(["pump"])[0])["channels"]["température"]
    assert series["readings"] == 60 and series["model"] == Model.starter().id
    assert len(series["hidden"]) == len(series["cell"]) == Model.starter().shape.units and any(series["cell"])


def test_a_damaged_row_is_named_and_not_loaded():
    served, again = engine(), engine()
    served.forecast(unruly_fleet(0))
    sound, row, other = served.dump(["s0", "s1", "s2"])
    flipped = row[:900] + bytes([row[900] ^ 1]) + row[901:]
    assert again.load(["s0", "s1", "s2", "s3"], [sound, flipped, other[:-4], b""]) == ["s1", "s2", "s3"]
    assert again.stream_count == 1 and again.dump(["s1"]) == [None]


def test_a_model_survives_storage_and_damage_is_noticed():
    model = model_for(1)
    stored = model.to_bytes()
    assert (Model.from_bytes(stored).id, Model.from_bytes(stored).channels) == (model.id, model.channels)
    for damaged in (stored[:-1], stored[:-500] + bytes([stored[-500] ^ 1]) + stored[-499:], b""):
        with pytest.raises(StreamerError, match="damaged"):
            Model.from_bytes(damaged)
