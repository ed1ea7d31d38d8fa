"""streamer itself: one engine that reads on through the folds, and a trainer that gives it a model before each."""

import numpy as np

from streamer.evaluation.folds import Contender, Fold, Guess, prime, run
from streamer.forecasting.columns import Readings
from streamer.forecasting.engine import Engine
from streamer.forecasting.model import Model
from streamer.settings import Settings
from streamer.training.round import Report, train_round
from streamer.training.sample import Sample


class Trainer:
    """Each round starts from the model that the one before left serving.

    A gated trainer is the daemon's, and obeys `training.every: off`. Any other uses every candidate that it makes.
    """

    def __init__(self, settings: Settings, gated: bool, only_step: int | None = None) -> None:
        self.settings = settings
        self.serving = Model.starter()
        self.models: dict[int, Model] = {}
        """By the `start` of the fold that each served, as are `reports`."""
        self.reports: dict[int, Report] = {}
        self._gated, self._only_step = gated, only_step

    def train(self, fold: Fold) -> Model:
        if self.settings.training.every or not self._gated:
            sample = Sample(self.settings.training)
            sample.add(fold.readings[fold.training])
            readings = sample.readings()
            start = _rows_before(readings, fold)
            result = train_round(readings, self.serving, self.settings, start, fold.progress, self._only_step)
            self.reports[fold.start] = result.report
            if result.candidate and (result.promoted or not self._gated):
                self.serving = result.candidate
        self.models[fold.start] = self.serving
        return self.serving


class Served:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self._engine = Engine(Model.starter(), trainer.settings.forecast, trainer.settings.limits)

    def __call__(self, fold: Fold) -> Guess:
        return run(self.ready_for(fold), fold.readings, fold.start, fold.origins)[1]

    def ready_for(self, fold: Fold) -> Engine:
        """The engine as the fold's test begins. It must be given all of the test."""
        if not self.trainer.models:
            prime(self._engine, fold.readings, fold.start)
        self._engine.use(self.trainer.train(fold))
        return self._engine


def starter(settings: Settings) -> Contender:
    """The daemon with retraining off."""
    training = settings.training.model_copy(update={"every": None})
    return Served(Trainer(settings.model_copy(update={"training": training}), gated=True))


def reset(trainer: Trainer) -> Contender:
    """The trainer's models, with every stream's state wiped as each test begins."""

    def forecast(fold: Fold) -> Guess:
        engine = Engine(trainer.models[fold.start], fold.settings.forecast, fold.settings.limits)
        guess = run(engine, fold.readings, fold.start, fold.origins)[1]
        # With no clock to go by, it may follow a wrong stamp and find the next readings late.
        return Guess(*np.where(np.isnan(guess.forecast), fold.last[:, None], np.asarray(guess)))

    return forecast


def _rows_before(sample: Readings, fold: Fold) -> dict[str, bytes]:
    """The state of the sampled streams before their sample, where a sliding window or the budget cut it short."""
    never = np.iinfo(np.int64)
    first = np.full(len(sample.streams), never.max)
    np.minimum.at(first, sample.stream, sample.time)
    begins = dict(zip(sample.streams, first.tolist(), strict=True))
    past = fold.readings[: fold.start]
    engine = Engine(Model.starter(), limits=fold.settings.limits, settings=fold.settings.forecast)
    earlier = past[past.time < np.array([begins.get(name, never.min) for name in past.streams])[past.stream]]
    if len(earlier):
        prime(engine, earlier, len(earlier))
    return {name: row for name, row in zip(begins, engine.dump(list(begins)), strict=True) if row}
