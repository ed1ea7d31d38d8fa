"""Turns batches into metrics."""

import time
from collections import Counter
from collections.abc import Iterable

import numpy as np

from streamer.forecasting.columns import Forecasts, Ints, Outcome
from streamer.monitoring import metrics
from streamer.monitoring.quality import Quality
from streamer.settings import Settings

_FORECAST, _DUPLICATE, _DEAD = map(metrics.READINGS.labels, ("forecast", "duplicate", "dead_letter"))
_WATCHED = (metrics.WATCHED_VALUE, metrics.WATCHED_FORECAST, metrics.WATCHED_LOWER, metrics.WATCHED_UPPER)


class Recorder:
    """One a daemon. Counts are recorded after their commit, so that work which was rolled back is left out."""

    def __init__(self, settings: Settings) -> None:
        self.quality = Quality(settings.monitoring.window)
        self._watched = frozenset(settings.monitoring.streams)
        metrics.COVERAGE_TARGET.set(settings.forecast.coverage)
        metrics.SKILL.set_function(lambda: self.quality.skill)
        metrics.COVERAGE.set_function(lambda: self.quality.coverage)
        metrics.ANOMALY_RATE.set_function(lambda: self.quality.anomaly_rate)

    def observe(self, forecasts: Forecasts) -> None:
        """Judge a batch, as soon as it is made."""
        metrics.BATCH_READINGS.observe(len(forecasts.outcome))
        self.quality.add(forecasts, time.monotonic())
        if self._watched and not self._watched.isdisjoint(forecasts.readings.streams):
            self._export_watched(forecasts)

    def record(self, record_times: Ints, duplicates: int) -> None:
        """Count forecasts, by their readings' record times, and duplicates."""
        _FORECAST.inc(len(record_times))
        _DUPLICATE.inc(duplicates)
        # A producer's clock may run ahead of ours, and a histogram's sum must not fall.
        metrics.LATENCY.observe(np.maximum(time.time() - record_times / 1000, 0))

    def record_dead_letters(self, reasons: Iterable[str]) -> None:
        for reason, count in Counter(reasons).items():
            _DEAD.inc(count)
            metrics.DEAD_LETTERS.labels(reason).inc(count)

    def forget_watched(self) -> None:
        """Call when partitions leave, or two workers would export one stream."""
        for gauge in _WATCHED:
            gauge.clear()

    def _export_watched(self, forecasts: Forecasts) -> None:
        readings = forecasts.readings
        listed = np.fromiter(map(self._watched.__contains__, readings.streams), np.bool_, len(readings.streams))
        owners = readings.owners()
        wanted = (listed[readings.stream] & (forecasts.outcome == Outcome.FORECAST))[owners]
        values = (wanted & np.isfinite(readings.value)).nonzero()[0]
        streams = map(readings.streams.__getitem__, readings.stream[owners[values]].tolist())
        channels = map(readings.channels.__getitem__, readings.channel[values].tolist())
        newest = dict(zip(zip(streams, channels, strict=True), values.tolist(), strict=True))
        columns = (readings.value, forecasts.forecast[:, 0], forecasts.lower[:, 0], forecasts.upper[:, 0])
        for series, value in newest.items():
            for gauge, column in zip(_WATCHED, columns, strict=True):
                gauge.labels(*series).set(column[value])
