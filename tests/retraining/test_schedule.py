import math

from streamer.service.retraining.schedule import Schedule
from streamer.settings.schedule import ScheduleSettings
from streamer.storage.registry import RoundRecord


def starts(verdict, seconds, skill=lambda now: math.nan, earlier=()):
    """When rounds start under the default settings, and why, if each ends at once with `verdict`."""
    schedule, rounds, started = Schedule(ScheduleSettings(), started=0), list(earlier), []
    schedule.note(rounds)
    for now in range(seconds):
        if why := schedule.due(now, skill(now)):
            started.append((now, why))
            rounds.append(ended(verdict, now))
            schedule.note(rounds)
    return started


def ended(verdict, when):
    return RoundRecord(verdict, "", "a", "b" if verdict == "refused" else None, time=when * 1000)


def test_soon_after_a_first_start_and_then_on_the_schedule():
    assert starts("refused", 2000) == [(30, "first start"), (930, "schedule"), (1830, "schedule")]


def test_restart_keeps_to_the_fleets_schedule():
    assert starts("refused", 900, earlier=[ended("refused", -100)]) == [(800, "schedule")]


def test_young_topic_is_tried_again_ever_more_slowly():
    assert [now for now, _ in starts("skipped", 3000)] == [30, 60, 120, 240, 480, 960, 1860, 2760]


def test_drop_in_skill_brings_one_early_round_and_wobbles_none():
    assert starts("refused", 900, lambda now: 0.5 if now < 400 else 0.2)[1:] == [(400, "skill dropped")]
    assert starts("refused", 900, lambda now: 0.5 + 0.04 * math.sin(now))[1:] == []


def test_steady_fall_in_skill_does_not_train_without_rest():
    assert [now for now, _ in starts("refused", 600, lambda now: -now)] == [30, 210, 390, 570]


def test_round_stamped_far_in_the_future_does_not_stop_training():
    assert starts("refused", 100, earlier=[ended("refused", 10**8)]) == [(30, "schedule")]
