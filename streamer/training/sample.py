"""A fair sample of a fleet's history, in fixed memory."""

import numpy as np
import xxhash

from streamer.forecasting.columns import Ints, Readings
from streamer.settings.learning import TrainingSettings

_FEWEST_STREAMS = 32


class Sample:
    """Streams are drawn by a seeded hash of their names, so a busy one is no likelier than a quiet one.

    Profiles need long histories, so it keeps fewer streams whole before it cuts any to its newest readings.
    """

    def __init__(self, settings: TrainingSettings) -> None:
        self._settings = settings
        self._parts: list[Readings] = []
        self._values = 0
        self._last_ticket = 2**63 - 1

    def add(self, readings: Readings) -> None:
        drawn = readings[self._tickets(readings)[readings.stream] <= self._last_ticket]
        self._parts.append(drawn)
        self._values += len(drawn.value)
        if self._values > 2 * self._settings.values:
            self.readings()

    def readings(self) -> Readings:
        readings = Readings.concatenate(self._parts)
        if len(readings):
            readings = Readings.concatenate([readings[self._keep(readings)]])
        self._parts, self._values = [readings], len(readings.value)
        return readings

    def _tickets(self, readings: Readings) -> Ints:
        seed = self._settings.seed
        hashes = (xxhash.xxh3_64_intdigest(name.encode(errors="replace"), seed) >> 1 for name in readings.streams)
        return np.fromiter(hashes, np.int64, len(readings.streams))

    def _keep(self, readings: Readings) -> np.ndarray:
        budget, counts = self._settings.values, np.diff(readings.starts)
        tickets = self._tickets(readings)
        draw = np.argsort(tickets)
        sizes = np.bincount(readings.stream, counts).astype(np.int64)
        share = _fair_share(sizes[draw[: min(_FEWEST_STREAMS, self._settings.streams)]], budget)
        fitting = int(np.count_nonzero(np.minimum(sizes[draw], share).cumsum() <= budget))
        if (taken := min(fitting, self._settings.streams)) < len(draw):
            self._last_ticket = int(tickets[draw[taken - 1]])
        order = np.lexsort((readings.time, readings.stream))
        from_end = np.empty(len(readings), np.int64)
        from_end[order] = sizes.cumsum()[readings.stream[order]] - counts[order].cumsum() + counts[order]
        return (from_end <= share) & (tickets[readings.stream] <= self._last_ticket)


def _fair_share(sizes: Ints, budget: int) -> int:
    """The most that any one may keep, when what the small ones leave goes to the large."""
    sizes = np.sort(sizes)
    shares = (budget - sizes.cumsum() + sizes) // np.arange(len(sizes), 0, -1)
    over = sizes > shares
    return int(shares[over][0] if over.any() else max(sizes[-1], budget // _FEWEST_STREAMS))
