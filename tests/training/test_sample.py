import numpy as np

from streamer.forecasting.columns import Readings
from streamer.settings.learning import TrainingSettings
from streamer.training.sample import Sample


def sampled(stream, batch=5000, **settings):
    names = [f"s{number}" for number in range(stream.max() + 1)]
    readings = Readings.from_table(names, stream, np.arange(len(stream)), ["a"], np.ones(len(stream)))
    sample = Sample(TrainingSettings(**settings))
    for first in range(0, len(readings), batch):
        sample.add(readings[first : first + batch])
    return sample.readings()


def test_a_busy_stream_gets_only_what_the_quiet_ones_leave_and_keeps_its_newest():
    stream = np.where(np.arange(100_000) % 100 < 4, np.arange(100_000) % 100, 4)
    kept = sampled(stream, values=7000)
    assert sorted(np.bincount(kept.stream)) == [1000, 1000, 1000, 1000, 3000]
    np.testing.assert_array_equal(
        kept.time[kept.stream == kept.streams.index("s4")], np.flatnonzero(stream == 4)[-3000:]
    )


def test_a_large_fleet_gives_whole_streams_drawn_by_the_seed_whatever_the_batches():
    stream = np.arange(200_000) % 2000
    one, same, other = (
        sampled(stream, batch, values=5000, seed=seed) for batch, seed in ((999, 0), (70_000, 0), (999, 1))
    )
    assert np.bincount(one.stream).tolist() == [100] * 50
    assert set(one.streams) == set(same.streams) and len(set(one.streams) & set(other.streams)) < 10
