"""Expiry, and the limits on channels and series."""

import dataclasses
import tracemalloc

import numpy as np
import pytest

from streamer.forecasting.columns import Outcome, Readings
from testbed.series import DAY, HOUR, MINUTE, START, engine, in_time_order, noisy_wave, on_topic, stream


def heartbeat(days, first_offset, start=START):
    times = start + 10 * MINUTE * np.arange(144 * days)
    return on_topic(stream(noisy_wave(len(times)), times, name="heartbeat"), first_offset)


def expire_all(served):
    return sum(iter(served.expire, 0))


def test_keys_that_send_once_expire_and_their_memory_comes_back():
    count = 50_000
    once = Readings.from_table([f"k{i}" for i in range(count)], range(count), [START] * count, ["a"], np.ones(count))
    served, untouched = engine(limits__idle_after_one="2d"), engine()
    untouched.forecast(heartbeat(4, count))
    tracemalloc.start()
    served.forecast(on_topic(once))
    served.forecast(heartbeat(4, count))
    full = tracemalloc.get_traced_memory()[0]
    assert full < 5000 * count
    assert expire_all(served) == count
    assert len(served.take_changes()[1]) == count
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (served.stream_count, served.series_count) == (1, 1) and left < full / 15
    later = heartbeat(1, 2 * count, START + 4 * DAY)
    np.testing.assert_allclose(served.forecast(later).forecast, untouched.forecast(later).forecast, atol=1e-5)


def test_an_idle_stream_starts_afresh_whether_or_not_it_was_swept():
    answers = []
    for sweep in (False, True):
        served = engine(limits__idle="2d")
        served.forecast(on_topic(stream(np.c_[noisy_wave(100), noisy_wave(100, 1)])))
        served.forecast(heartbeat(4, 100))
        assert not sweep or served.expire() == 1
        back = stream(noisy_wave(20), START + 4 * DAY + MINUTE * np.arange(20))
        answers.append(served.forecast(on_topic(back, 1000)))
        assert served.series_count == 2 and served.take_changes()[1] == []
    assert not answers[0].warm.any()
    np.testing.assert_array_equal(answers[0].forecast, answers[1].forecast)


def test_wild_record_times_expire_nothing():
    served = engine()
    served.forecast(on_topic(stream(noisy_wave(100))))
    others = heartbeat(2, 100)
    wild = others.record_time + 3650 * DAY * (np.arange(len(others)) % 50 < 10)
    served.forecast(dataclasses.replace(others, record_time=wild))
    assert served.expire() == 0


@pytest.mark.parametrize("one_message", [True, False])
def test_a_burst_from_a_wild_clock_expires_nothing(one_message):
    served = engine()
    served.forecast(on_topic(stream(noisy_wave(100))))
    burst = on_topic(stream(noisy_wave(4000 if one_message else 256), name="wild"), 100)
    if one_message:
        burst = dataclasses.replace(burst, offset=np.full(4000, 100), index=np.arange(4000))
    served.forecast(dataclasses.replace(burst, record_time=burst.time + 3650 * DAY))
    assert served.expire() == 0


def test_a_dead_clock_does_not_hold_up_expiry():
    served, others = engine(), heartbeat(10, 1)
    served.forecast(on_topic(stream([1.0])))
    served.forecast(dataclasses.replace(others, record_time=others.time * (np.arange(len(others)) % 10 > 0)))
    assert served.expire() == 1


def test_a_monthly_stream_outlives_the_idle_limit_from_its_first_reading():
    months = np.arange("2027-02", "2027-06", dtype="M8[M]").astype("M8[ms]").astype(int)
    served = engine()
    served.forecast(on_topic(in_time_order(stream([1, 2, 3, 4], months, "monthly"), heartbeat(130, 0))))
    assert served.expire() == 0 and 4 in served.depths()


def test_nothing_expires_in_a_file_run():
    served = engine(limits__idle="1h")
    served.forecast(in_time_order(stream([1.0]), stream(noisy_wave(500), START + HOUR * np.arange(500), "other")))
    assert served.expire() == 0 and served.stream_count == 2


def test_readings_past_a_limit_are_refused_and_others_go_on():
    served = engine(limits__channels=2, limits__series=3)
    readings = [
        stream([[1, 2, 3]], name="wide"),
        stream([[1, 2]], name="first"),
        stream([[1, 2]], name="second"),
        stream([[1]], name="third"),
        stream([[3, 4]], [START + MINUTE], name="first"),
    ]
    outcome = served.forecast(Readings.concatenate(readings)).outcome.tolist()
    assert outcome == [Outcome.TOO_MANY_CHANNELS, 0, Outcome.TOO_MANY_SERIES, 0, 0]
    assert sorted(served.take_changes()[0]) == ["first", "third"] and served.stream_count == 2
