"""The result as tables of text, for the terminal and the report alike."""

from collections.abc import Sequence
from typing import NamedTuple

import yaml

from streamer.evaluation.results import Backtest, Comparison, Scorecard, Scores, Stream
from streamer.evaluation.wording import counted, date, duration, fraction, number, p_value, percent

_SCORES = ("Skill", "Reading", "p", "MAE", "RMSE", "MASE", "Pinball", "Covered")
_WORDS = (
    "Step",
    "Fold",
    "Channel",
    "Contender",
    "Stream",
    "Reading",
    "streamer is",
    "Trained on",
    "Tested on",
    "Retraining",
)


class Table(NamedTuple):
    headings: Sequence[str]
    rows: list[list[str]]

    @property
    def textual(self) -> list[bool]:
        """Which columns hold words rather than figures."""
        return [heading in _WORDS for heading in self.headings]


def summary(result: Backtest) -> str:
    data = result.data
    start, end = (date(time, data.cadence_seconds) for time in (data.start, data.end))
    return (
        f"{counted(data.readings, 'reading')} of {counted(data.streams, 'stream')} and "
        f"{counted(data.channels, 'channel')}, {start} to {end} UTC. A step is {duration(data.cadence_seconds)}. "
        f"{counted(len(result.folds), f'{result.window} fold')} with a gap of {counted(result.gap, 'step')}."
    )


def by_step(card: Scorecard) -> Table:
    rows = [*card.horizons, card.overall] if len(card.horizons) > 1 else card.horizons
    return Table(("Step", *_SCORES), [[str(scores.step or "all"), *_cells(scores)] for scores in rows])


def by_channel(result: Backtest) -> Table:
    rows = [[card.name, str(card.predictability_horizon), *_cells(card.overall)] for card in result.channels]
    return Table(("Channel", "Horizon", *_SCORES), rows)


def by_contender(result: Backtest) -> Table:
    """Best first."""
    steps = sorted({1, len(result.horizons)})

    def row(name: str, card: Scorecard, finding: str, p: float | None) -> list[str]:
        skills = [fraction(scores.skill) for scores in (*(card.horizons[step - 1] for step in steps), card.overall)]
        return [name, str(card.predictability_horizon), *skills, number(card.overall.mase), finding, p_value(p)]

    entries: list[tuple[str, Scorecard, str, float | None]] = [("streamer", result, "", None)]
    entries += [(rival.name, rival, _finding(rival), rival.lead_p_value) for rival in result.comparisons]
    entries.sort(key=lambda entry: (entry[1].overall.skill is None, -(entry[1].overall.skill or 0)))
    headings = ("Contender", "Horizon", *(f"Skill {step}" for step in steps), "Skill all", "MASE", "streamer is", "p")
    return Table(headings, [row(*entry) for entry in entries])


def by_fold(result: Backtest) -> Table:
    cadence = result.data.cadence_seconds
    rows = [
        [
            str(place),
            f"{date(fold.training_start, cadence)} to {date(fold.training_end, cadence)}",
            f"{date(fold.test_start, cadence)} to {date(fold.test_end, cadence)}",
            fold.training.verdict if fold.training else "off",
            str(fold.predictability_horizon),
            fraction(fold.overall.skill),
            percent(fold.overall.coverage),
        ]
        for place, fold in enumerate(result.folds, 1)
    ]
    return Table(("Fold", "Trained on", "Tested on", "Retraining", "Horizon", "Skill", "Covered"), rows)


def by_stream(streams: Sequence[Stream]) -> Table:
    rows = [
        [stream.name, fraction(stream.first_step_skill), fraction(stream.skill), percent(stream.coverage)]
        for stream in streams
    ]
    return Table(("Stream", "Skill 1", "Skill all", "Covered"), rows)


def settings_file(result: Backtest) -> str:
    return yaml.safe_dump(result.deploy, sort_keys=False).rstrip()


def _cells(scores: Scores) -> list[str]:
    errors = map(number, (scores.mae, scores.rmse, scores.mase, scores.pinball))
    return [fraction(scores.skill), scores.rating or "-", p_value(scores.p_value), *errors, percent(scores.coverage)]


def _finding(rival: Comparison) -> str:
    if not rival.differs:
        return "about level"
    size = "" if rival.streamer_lead is None else f"{percent(abs(rival.streamer_lead))} "
    return size + ("worse" if rival.wins else "better")
