"""What the engine makes of sensors that misbehave."""

import dataclasses

import numpy as np
import pytest

from streamer.forecasting.columns import Outcome, Readings
from testbed.series import DAY, HOUR, MINUTE, SECOND, START, engine, in_time_order, misses, noisy_wave, stream

FORECAST, LATE, DUPLICATE = Outcome.FORECAST, Outcome.LATE, Outcome.DUPLICATE
WAVE = noisy_wave(400)
TIMES = START + MINUTE * np.arange(400)


def with_intruders(times, values, at=200):
    """The wave with other readings put in before reading `at`: the answer, and which rows are the wave's own."""
    answer = engine().forecast(stream(np.insert(WAVE, at, values), np.insert(TIMES, at, times)))
    return answer, np.insert(np.ones(len(WAVE), bool), at, [False] * len(times))


def width(answer):
    return (answer.upper - answer.lower)[:, 0]


@pytest.fixture(scope="module")
def undisturbed():
    return engine().forecast(stream(WAVE))


def test_a_reading_dated_a_day_ahead_changes_nothing(undisturbed):
    answer, own = with_intruders([TIMES[200] + DAY], [25.0])
    assert (answer.outcome == FORECAST).all()
    np.testing.assert_allclose(answer.forecast[own], undisturbed.forecast, atol=1e-5)
    np.testing.assert_allclose(answer.upper[own], undisturbed.upper, atol=1e-5)


@pytest.mark.parametrize(("at", "cadence"), [(1, MINUTE), (2, MINUTE), (50, 3 * HOUR), (50, 6 * HOUR)])
def test_a_reading_dated_a_day_ahead_costs_a_young_or_slow_stream_no_reading(at, cadence):
    times = START + cadence * np.arange(100)
    answer = engine().forecast(stream(np.insert(WAVE[:100], at, 20), np.insert(times, at, times[at] + DAY)))
    assert (answer.outcome == FORECAST).all()
    assert answer.targets[at + 1, 0] == times[at + 1]


@pytest.mark.parametrize("at", [0, 1, 12])
def test_a_spike_on_a_sensor_that_seldom_moves_leaves_its_band_as_it_was(at):
    calm = np.round((20 + np.arange(100) / 300) * 16) / 16
    usual, answer = (engine().forecast(stream(v)) for v in (calm, np.where(np.arange(100) == at, 85.0, calm)))
    assert width(answer)[at + 10 : at + 30].mean() < 2 * width(usual)[at + 10 : at + 30].mean()


def test_a_burst_of_readings_does_not_erase_the_profiles():
    times = START + 30 * MINUTE * np.arange(48 * 22)
    values = np.random.default_rng(0).normal(size=48)[np.arange(len(times)) % 48] + noisy_wave(len(times), period=1e9)
    at, burst = 48 * 20, np.arange(1, 41)
    readings = stream(
        np.insert(values, at, values[at - 1] + burst / 1e3), np.insert(times, at, times[at - 1] + burst * SECOND)
    )
    answer = engine().forecast(readings)
    assert misses(readings.value, answer)[-70:].mean() < 0.3


def test_a_sensor_that_reports_on_change_is_learned_whatever_its_gaps():
    values = np.arange(1500) % 2.0
    times = START + np.random.default_rng(0).lognormal(11, 1.2, 1500).cumsum().astype(int)
    assert misses(values, engine().forecast(stream(values, times)))[500:].mean() < 0.06


def test_a_clock_that_steps_back_is_followed_from_its_third_reading():
    answer = engine().forecast(stream(WAVE, TIMES - HOUR * (np.arange(400) >= 200)))
    assert np.flatnonzero(answer.outcome != FORECAST).tolist() == [200, 201]
    assert (answer.outcome[200:202] == LATE).all()
    assert answer.targets[202, 0] == TIMES[202] - HOUR + MINUTE


@pytest.mark.parametrize("count", [1, 2])
def test_old_readings_between_live_ones_are_late_and_change_nothing(undisturbed, count):
    answer, own = with_intruders(TIMES[100 : 100 + count], [5.0] * count)
    assert (answer.outcome[~own] == LATE).all()
    np.testing.assert_allclose(answer.forecast[own], undisturbed.forecast, atol=1e-5)


def test_a_long_backlog_costs_no_live_reading(undisturbed):
    answer, own = with_intruders(TIMES[110:140] + 7 * SECOND, WAVE[110:140] + 0.01)
    assert (answer.outcome[own] == FORECAST).all()
    after = np.abs(WAVE[211:261] - answer.forecast[own][210:260, 0]).mean()
    assert after < 1.25 * misses(WAVE, undisturbed)[210:260].mean()


def test_messages_sent_again_are_duplicates(undisturbed):
    answer, own = with_intruders(TIMES[194:200], WAVE[194:200])
    assert (answer.outcome[~own] == DUPLICATE).all()
    np.testing.assert_allclose(answer.forecast[own], undisturbed.forecast, atol=1e-5)


def test_ten_readings_a_second_stamped_in_whole_seconds_are_all_used(undisturbed):
    times = START + np.arange(400) // 10 * SECOND
    answer = engine().forecast(stream(WAVE, times))
    assert (answer.outcome == FORECAST).all()
    assert answer.targets[-1, 0] - times[-1] == 100
    assert misses(WAVE, answer)[100:].mean() < 1.1 * misses(WAVE, undisturbed)[100:].mean()


@pytest.mark.parametrize("at", [0, 1, 3, 12, 200])
def test_a_spike_is_forgotten_within_ten_readings(at):
    ratios = []
    for seed in range(10):
        calm = 20 + np.random.default_rng(seed).normal(0, 0.1, 260)
        spiked = np.where(np.arange(260) == at, 85.0, calm)
        usual, answer = (engine().forecast(stream(values)) for values in (calm, spiked))
        assert np.isnan(answer.anomaly[0]) if at == 0 else answer.anomaly[at] > (1 if at == 1 else 5)
        after = slice(at + 10, at + 30)
        ratios.append(
            [
                misses(calm, answer)[after].mean() / misses(calm, usual)[after].mean(),
                width(answer)[after].mean() / width(usual)[after].mean(),
            ]
        )
    assert (np.mean(ratios, 0) < 1.2).all() and np.max(ratios) < 2


@pytest.mark.parametrize("size", [3, 50, -5000])
def test_a_lasting_jump_is_flagged_and_then_followed(undisturbed, size):
    values = WAVE + size * (np.arange(400) >= 200)
    answer = engine().forecast(stream(values))
    assert answer.anomaly[200] > 1
    assert np.count_nonzero(answer.anomaly[200:230] > 1) <= 2
    assert misses(values, answer)[205:235].mean() < 1.6 * misses(WAVE, undisturbed)[205:235].mean()


def test_a_counter_that_resets_does_not_overshoot():
    rng = np.random.default_rng(0)
    values = np.concatenate([np.cumsum(rng.uniform(8, 12, length)) for length in (300, 170, 240)])
    answer = engine().forecast(stream(values))
    assert answer.lower[answer.warm].min() >= 0
    for reset in (300, 470):
        assert misses(values, answer)[reset : reset + 20].max() < 30


def test_a_solar_plant_is_never_forecast_negative_power():
    hours = np.arange(96 * 10) / 4
    power = np.maximum(0, -np.cos(hours / 24 * 2 * np.pi)) * np.random.default_rng(0).uniform(600, 1000, len(hours))
    answer = engine(forecast__horizon=12).forecast(stream(power, START + 15 * MINUTE * np.arange(len(hours))))
    assert answer.lower.min() == 0
    assert np.median(answer.forecast[(hours % 24 < 3) & (hours > 72), 0]) < 0.5


def test_a_large_offset_costs_no_accuracy():
    sine = np.sin(np.arange(600) / 8)
    small, large = (misses(values, engine().forecast(stream(values)))[100:].mean() for values in (sine, 1e9 + sine))
    assert large < small + 1e-4 and small < 0.002


def test_a_constant_is_forecast_exactly_and_its_change_followed():
    answer = engine(forecast__horizon=3).forecast(stream([7.0] * 500 + [8.0] * 20))
    assert (answer.forecast[:500] == 7).all()
    assert answer.anomaly[500] > 1
    assert np.abs(answer.forecast[500:, 0] - 8).max() < 0.35
    assert np.abs(answer.forecast[505:, 0] - 8).max() < 0.02
    assert np.isfinite([answer.lower, answer.upper]).all()


def test_a_missing_value_repeats_the_forecast_that_stands():
    readings = stream(np.c_[WAVE, WAVE][:100])
    readings.value[-1] = np.nan
    answer = engine().forecast(readings)
    assert answer.forecast[-1] == answer.forecast[-3] and np.isnan(answer.anomaly[-1])
    assert width(answer)[-1] > width(answer)[-3]


def test_a_reading_with_no_value_for_any_known_channel_is_refused_and_leaves_nothing():
    served = engine()
    answer = served.forecast(dataclasses.replace(stream([1.0]), value=np.array([np.nan])))
    assert answer.outcome.tolist() == [Outcome.EMPTY]
    assert "pump" not in served and served.take_changes() == ([], [])


def test_a_channel_that_comes_and_goes_leaves_the_others_alone(undisturbed):
    visitor = np.where((np.arange(400) > 100) & (np.arange(400) < 200), 3.0 + np.arange(400), np.nan)
    readings = stream(np.c_[visitor, WAVE])
    answer = engine().forecast(readings)
    assert np.isfinite(answer.forecast).all()
    np.testing.assert_allclose(answer.forecast[readings.channel == 1], undisturbed.forecast, atol=1e-5)


def test_channels_keep_their_own_clocks():
    quick = stream(WAVE[:120], START + SECOND * np.arange(120), channels=["quick"])
    slow = stream(WAVE[:4], START + 30 * SECOND * np.arange(4), channels=["slow"])
    answer = engine().forecast(Readings.concatenate([quick, slow]))
    assert (answer.outcome == FORECAST).all()
    assert answer.targets[[119, 123], 0].tolist() == [START + 120 * SECOND] * 2


def test_five_irregular_readings_get_five_cold_forecasts():
    times = START + np.array([0, 7, 400, 415, 9000]) * SECOND
    answer = engine().forecast(stream([3.0, 3.2, 2.9, 3.5, 3.1], times))
    assert (answer.outcome == FORECAST).all() and not answer.warm.any()
    assert (answer.lower < answer.upper).all() and (answer.targets[:, 0] > times).all()


def test_a_stream_silent_for_a_week_resumes_with_a_wider_band():
    values = WAVE + 4 * (np.arange(400) >= 200)
    answer = engine().forecast(stream(values, TIMES + 7 * DAY * (np.arange(400) >= 200)))
    assert (answer.outcome == FORECAST).all() and answer.warm[200:].all()
    assert width(answer)[200] > 2 * width(answer)[199] and answer.anomaly[200] < 1
    assert misses(values, answer)[205:240].mean() < 1.5 * misses(values, answer)[150:199].mean()


def test_daylight_saving_costs_nothing_with_the_zone_set():
    times = np.datetime64("2027-02-20", "ms").astype(int) + 30 * MINUTE * np.arange(48 * 45)
    summer = times >= np.datetime64("2027-03-28T01:00", "ms").astype(int)
    local_hour = (times // HOUR + 1 + summer) % 24
    values = 5.0 * ((local_hour >= 8) & (local_hour < 17)) + np.random.default_rng(0).normal(0, 0.1, len(times))
    zoned, plain = (engine(forecast__timezone=zone).forecast(stream(values, times)) for zone in ("Europe/Paris", "UTC"))
    before, after = misses(values, zoned)[~summer[1:]][-400:].mean(), misses(values, zoned)[summer[1:]].mean()
    assert after < 1.15 * before < misses(values, plain)[summer[1:]].mean()
    assert (zoned.targets[5:, 0] == times[5:] + 30 * MINUTE).all()


@pytest.mark.parametrize(
    ("dates", "targets"),
    [
        (["2026-10-01", "2026-11-01", "2026-12-01", "2027-01-01"], ["2027-02-01", "2027-03-01", "2027-04-01"]),
        (["2027-01-01", "2027-02-01", "2027-03-01"], ["2027-04-01", "2027-05-01", "2027-06-01"]),
        (["2027-10-31", "2027-11-30", "2027-12-31", "2028-01-31"], ["2028-02-29", "2028-03-31", "2028-04-30"]),
        (["1959-01-15", "1959-04-15", "1959-07-15", "1959-10-15"], ["1960-01-15", "1960-04-15", "1960-07-15"]),
        (["2023-01-01", "2024-01-01", "2025-01-01", "2026-01-01"], ["2027-01-01", "2028-01-01", "2029-01-01"]),
        (["2027-01-04", "2027-02-01", "2027-03-01", "2027-03-29"], ["2027-04-26", "2027-05-24", "2027-06-21"]),
        (["2027-01-01T00:00:00.002", "2027-01-01T00:00:00.004"], [f"2027-01-01T00:00:00.0{n:02}" for n in (6, 8, 10)]),
    ],
)
def test_cadence_is_learned_from_milliseconds_to_calendar_months(dates, targets):
    answer = engine(forecast__horizon=3).forecast(stream(WAVE[: len(dates)], np.array(dates, "M8[ms]").astype(int)))
    assert answer.targets[-1].tolist() == np.array(targets, "M8[ms]").astype(int).tolist()


def test_months_keep_to_local_midnight():
    dates = np.array(["2026-11-30T23", "2026-12-31T23", "2027-01-31T23", "2027-02-28T23", "2027-03-31T22"], "M8[ms]")
    answer = engine(forecast__timezone="Europe/Paris").forecast(stream(WAVE[:4], dates[:4].astype(int)))
    assert answer.targets[-1, 0] == dates[4].astype(int)


def test_bounds_hold_for_their_channel_only():
    readings = in_time_order(stream(np.c_[WAVE, WAVE]))
    answer = engine(forecast__horizon=5, forecast__bounds={"a": {"min": 19.5, "max": 20.5}}).forecast(readings)
    bounded = readings.channel == 0
    assert (answer.lower[bounded].min(), answer.upper[bounded].max()) == (19.5, 20.5)
    assert answer.upper[~bounded].max() > 21


def test_a_sensor_that_reports_in_steps_is_mostly_forecast_on_them():
    smooth = noisy_wave(3000, period=400, noise=0.25)

    def share_on_quarters(values):
        quarters = 4 * engine().forecast(stream(values)).forecast[500:, 0]
        return np.mean(np.abs(quarters - quarters.round()) < 1e-3)

    assert share_on_quarters((4 * smooth).round() / 4) > 0.6
    assert share_on_quarters(smooth) < 0.05
