"""When the next round is due. The registry's rounds count, so the schedule is the whole fleet's."""

import math
from collections.abc import Sequence

from streamer.settings.schedule import ScheduleSettings
from streamer.storage.registry import RoundRecord

_SOONEST_AFTER_A_DROP = 0.2
"""As a share of `every`."""


class Schedule:
    """Times are epoch seconds."""

    def __init__(self, settings: ScheduleSettings, started: float):
        self._settings, self._every = settings, settings.every or math.inf
        self._not_before = started + min(settings.first_after, self._every)
        self._last: float | None = None
        self._fruitless_tries = 0
        self._best_skill = -math.inf

    def note(self, rounds: Sequence[RoundRecord]) -> None:
        last = rounds[-1].time / 1000 if rounds else None
        if last != self._last:
            self._last, self._best_skill = last, -math.inf
        self._fruitless_tries = 0 if any(record.model for record in rounds) else len(rounds)

    def due(self, now: float, skill: float) -> str | None:
        """Why a round should start now, if it should. `skill` is NaN while it is unknown."""
        if skill > self._best_skill:
            self._best_skill = skill
        if now < self._not_before:
            return None
        if self._last is None:
            return "first start"
        # A round stamped by a clock that is far ahead must not put off all others.
        rested = abs(now - self._last)
        if rested >= self._every:
            return "schedule"
        if self._fruitless_tries and rested >= self._settings.first_after * 2 ** (self._fruitless_tries - 1):
            return "no model trained yet"
        if skill < self._best_skill - self._settings.skill_drop and rested >= self._every * _SOONEST_AFTER_A_DROP:
            return "skill dropped"
        return None
