"""The backtest: make the folds, run each contender over them, and score it."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from streamer.errors import StreamerError
from streamer.evaluation import contenders, priming, scoring
from streamer.evaluation.breakdown import choose_examples, rank_streams
from streamer.evaluation.contenders.serving import Served, Trainer
from streamer.evaluation.folds import Contender, Fold, Guess, Progress, make_folds, unwatched
from streamer.evaluation.plan import Plan, usual_horizon
from streamer.evaluation.results import Backtest, Channel, Comparison, Data, FoldResult, Scores, Training, moment
from streamer.evaluation.scoring import Truth
from streamer.evaluation.verdict import settings_to_deploy, verdict
from streamer.forecasting.columns import Outcome, Readings
from streamer.formats.files import read_file
from streamer.formats.refusals import describe_losses
from streamer.settings import Settings
from streamer.settings.learning import TrainingSettings
from streamer.settings.loading import build_settings
from streamer.training.sample import Sample

Stages = Callable[[str], contextlib.AbstractContextManager[Progress]]

MOST_VALUES = 1_000_000
_LOG = logging.getLogger(__name__)
_MOST_STREAMS = 10_000
_FEWEST_VALUES = 1000
_POORLY_MATCHED = 0.8


def backtest(
    data: Any,
    horizon: int | None = None,
    *,
    compare: str | Iterable[str] = contenders.USUAL,
    rivals: Mapping[str, Contender] | None = None,
    folds: int | None = None,
    window: str = "expanding",
    gap: int | None = None,
    threshold: float = 0.05,
    values: int = MOST_VALUES,
    settings: Mapping[str, Any] | Settings | None = None,
    progress: Stages = lambda stage: contextlib.nullcontext(unwatched),
) -> Backtest:
    """Test streamer, walking forward through `data`: a polars or pandas data frame, or the path of a file.

    The options are those of `streamer backtest`. `rivals` are contenders of your own, by name. `settings` has the
    dotted keys of `streamer.yaml`. `progress(stage)` is entered around each stage, and yields a callback.
    """
    plan = Plan(folds, window, gap, threshold)
    settings = settings if isinstance(settings, Settings) else build_settings(settings or {})
    if not isinstance(data, Readings):
        table = read_file(data, settings)
        _LOG.info("%s", table.description)
        data = table.readings
    readings = _bounded(data, sampling(settings, values).training)
    if horizon is None:
        chosen = "horizon" in settings.forecast.model_fields_set
        horizon = settings.forecast.horizon if chosen else usual_horizon(readings)
    forecast = build_settings({"forecast.horizon": horizon}, {"forecast": settings.forecast.model_dump()}).forecast
    settings = settings.model_copy(update={"forecast": forecast})

    streamer = Served(Trainer(settings, gated=True))
    names = [name.strip() for name in compare.split(",")] if isinstance(compare, str) else compare
    field = {**contenders.choose(names, streamer), **(rivals or {})}
    with progress("Laying out the folds"):
        walk = _Walk(list(make_folds(readings, settings, plan)), plan, progress)
    result = walk.result(streamer, field)
    notes = [*walk.losses, *_notes(result, len(data))]
    return msgspec.structs.replace(
        result, verdict=verdict(result), deploy=settings_to_deploy(result, settings), notes=notes
    )


def sampling(settings: Settings, values: int) -> Settings:
    """Settings under which the trainer's sampler draws a backtest's data."""
    if values < _FEWEST_VALUES:
        raise StreamerError(f"--values must be at least {_FEWEST_VALUES}.")
    training = settings.training.model_copy(update={"values": values, "streams": _MOST_STREAMS})
    return settings.model_copy(update={"training": training})


def _bounded(readings: Readings, limits: TrainingSettings) -> Readings:
    readings = Readings.concatenate([readings])
    if len(readings.value) <= limits.values and len(readings.streams) <= limits.streams:
        return readings
    sample = Sample(limits)
    sample.add(readings)
    return sample.readings()


class _Walk:
    def __init__(self, folds: list[Fold], plan: Plan, progress: Stages) -> None:
        self._folds, self._last, self._plan, self._progress = folds, folds[-1], plan, progress
        self._forecast = self._last.settings.forecast
        self._truths = list(map(Truth.of, folds))
        self._truth = Truth.pool(self._truths, self._last)
        starts = self._last.readings.starts
        outcomes = self._last.history.outcome[starts[:-1][np.diff(starts) > 0]]
        self.losses = describe_losses(np.bincount(outcomes, minlength=len(Outcome)))
        if not self._truth.scored.any():
            remedy = " ".join(self.losses) or "Check --stream-column and --time-column."
            raise StreamerError(
                f"No reading of the later half comes when a forecast expects one, so nothing can be scored. {remedy}"
            )

    def result(self, streamer: Served, field: Mapping[str, Contender]) -> Backtest:
        guesses = self._run("streamer", streamer)
        guess, trainer = scoring.pool(guesses), streamer.trainer
        by_fold = list(zip(self._folds, self._truths, guesses, strict=True))
        with self._progress("Restarting streams from nothing"):
            restarts = [priming.restart(*parts, trainer.models[parts[0].start]) for parts in by_fold]
        streams = rank_streams(self._last, self._truth, guess)
        targets = np.concatenate([fold.targets for fold in self._folds])
        return Backtest(
            *self._score(self._truth, guess),
            verdict=[],
            deploy={},
            notes=[],
            data=self._describe(),
            threshold=self._plan.threshold,
            wanted_coverage=self._forecast.coverage,
            window=self._plan.window,
            gap=self._plan.gap_for(self._forecast.horizon),
            channels=self._channels(guess),
            comparisons=[self._compare(name, contender, guess) for name, contender in field.items()],
            folds=[self._fold_result(*parts, trainer) for parts in by_fold],
            priming=priming.summarise(np.sum(restarts, 0)),
            streams=streams,
            examples=choose_examples(self._last, self._truth, guess, targets, streams),
        )

    def _run(self, name: str, contender: Contender) -> list[Guess]:
        guesses = []
        for number, fold in enumerate(self._folds, 1):
            with self._progress(f"{name}, fold {number} of {len(self._folds)}") as progress:
                guess = contender(dataclasses.replace(fold, progress=progress))
            parts = [np.asarray(part, np.float64) for part in guess if part is not None]
            if any(part.shape != fold.targets.shape or not np.isfinite(part).all() for part in parts):
                raise StreamerError(f"{name} must give a finite number for each of `fold.targets`, in that shape.")
            guesses.append(Guess(*parts))
        return guesses

    def _score(self, truth: Truth, guess: Guess) -> tuple[int, Scores, list[Scores]]:
        return scoring.score(truth, guess, self._forecast.coverage, self._plan.threshold)

    def _channels(self, guess: Guess) -> list[Channel]:
        readings = self._last.readings
        channel = readings.channel[self._truth.origin]
        order = np.argsort(channel, kind="stable")
        return [
            Channel(*self._score(self._truth[rows], scoring.pick(guess, rows)), readings.channels[channel[rows[0]]])
            for rows in np.split(order, np.flatnonzero(np.diff(channel[order])) + 1)
        ]

    def _compare(self, name: str, contender: Contender, streamer: Guess) -> Comparison:
        guess = scoring.pool(self._run(name, contender))
        reports = contender.trainer.reports.values() if hasattr(contender, "trainer") else ()
        untrained = sum(report.verdict == "skipped" for report in reports)
        return Comparison(
            *self._score(self._truth, guess), name, *scoring.lead(self._truth, streamer, guess), untrained
        )

    def _fold_result(self, fold: Fold, truth: Truth, guess: Guess, trainer: Trainer) -> FoldResult:
        trained, tested = fold.readings.time[fold.training], fold.readings.time[fold.start :]
        report = trainer.reports.get(fold.start)
        return FoldResult(
            *self._score(truth, guess),
            training_start=moment(trained.min()) if len(trained) else None,
            training_end=moment(trained.max()) if len(trained) else None,
            test_start=moment(tested[0]),
            test_end=moment(tested[-1]),
            model=trainer.models[fold.start].id,
            training=Training(report.verdict, report.reason, msgspec.to_builtins(report.curves)) if report else None,
        )

    def _describe(self) -> Data:
        readings, history, origins = self._last.readings, self._last.history, self._truth.origin
        return Data(
            len(readings),
            len(readings.streams),
            len(np.unique(readings.channel[history.order])),
            moment(readings.time.min()),
            moment(readings.time.max()),
            float(np.median(history.cadence[origins])) / 1000,
            float(self._truth.scored[:, 0].mean()),
        )


def _notes(result: Backtest, readings: int) -> list[str]:
    notes = []
    if result.data.readings < readings:
        notes.append(f"This is a fair sample of the {readings:,} readings given. --values sets its size.")
    if result.data.matched < _POORLY_MATCHED:
        notes.append(
            f"Only {result.data.matched:.0%} of the one-step forecasts had a reading within half a cadence of their "
            "target. The rest are not scored."
        )
    if untrained := [rival.name for rival in result.comparisons if rival.untrained_folds]:
        notes.append(
            f"Some folds had too few new readings to train {', '.join(untrained)}. "
            "The model before, at first the starter, stood in."
        )
    return notes
