from importlib import resources

import numpy as np

from streamer.training import pretraining
from streamer.training.synthetic import synthetic_fleet


def test_pretraining_repeats_with_its_seed(monkeypatch):
    monkeypatch.setattr(pretraining, "_FLEET_VALUES", 15_000)
    monkeypatch.setattr(pretraining, "_STEPS_A_FLEET", 4)
    losses = []
    one, same, other = (pretraining.pretrain(1, seed, "cpu", lambda _, loss: losses.append(loss)) for seed in (0, 0, 1))
    assert one.id == same.id != other.id and np.isfinite(losses).all()


def test_synthetic_sensors_are_finite_and_in_time_order():
    fleet = synthetic_fleet(np.random.default_rng(0), 300_000)
    assert np.isfinite(fleet.value).all()
    assert (np.diff(fleet.time)[np.diff(fleet.stream) == 0] > 0).all()


def test_the_starter_is_under_a_megabyte():
    assert len(resources.files("streamer.forecasting").joinpath("starter.safetensors").read_bytes()) < 1_000_000
