"""One round of retraining: split history by time, fit a candidate, and put it to the gate."""

import dataclasses
from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import torch

from streamer.errors import StreamerError
from streamer.forecasting.admission import NEVER
from streamer.forecasting.calendar import HOUR
from streamer.forecasting.columns import Ints, Readings
from streamer.forecasting.model import Model
from streamer.settings import Settings
from streamer.training.fitting import Point, Progress, fit, starting_network
from streamer.training.gate import judge
from streamer.training.leads import find_leaders, fit_leads
from streamer.training.objective import Span, errors
from streamer.training.tape import Tape, record

_VALIDATION_SHARE, _GATE_SHARE = 0.06, 0.13
_FEWEST_MOMENTS = 20  # in each of those
_FEWEST_ROWS = 200
_MOST_CHANNELS = 256


class Report(msgspec.Struct, frozen=True):
    verdict: Literal["promoted", "refused", "skipped"]
    reason: str
    first: int | None
    """The time of the first reading, as `last` is of the last."""
    last: int | None
    streams: int
    values: int
    curves: list[Point] = []
    scores: dict[str, float] = {}
    p_value: float | None = None
    learning_rate: float | None = None
    leaders: dict[str, list[str]] = {}


class Round(NamedTuple):
    candidate: Model | None
    report: Report

    @property
    def promoted(self) -> bool:
        return self.report.verdict == "promoted"


def train_round(
    readings: Readings,
    serving: Model,
    settings: Settings,
    start: Mapping[str, bytes] | None = None,
    progress: Progress | None = None,
    only_step: int | None = None,
) -> Round:
    """`start` has dumped rows of streams from before these readings, so that their features are warm.

    With `only_step` the candidate learns that step ahead and no other, as a backtest's direct strategy needs.
    """
    _check_device(settings.training.device)
    readings = Readings.concatenate([_without_future(readings)])
    first, last = (int(readings.time.min()), int(readings.time.max())) if len(readings) else (None, None)
    report = Report("skipped", "", first, last, len(readings.streams), len(readings.value))
    served = record(readings, serving, settings, start, only_step) if len(readings) else None
    spans = _split(served.time.numpy(), serving.trained_until) if served else None
    if not served or not spans:
        reason = f"Too few new readings: it takes {_FEWEST_ROWS} values, and {2 * _FEWEST_MOMENTS} new reading times."
        return Round(None, msgspec.structs.replace(report, reason=reason))
    training, validation, gate = spans
    if not all(len(part.rows(served)) for part in spans):
        return Round(None, msgspec.structs.replace(report, reason="No series changes, so there is nothing to learn."))
    served_errors = errors(serving.network, served, gate)

    with torch.random.fork_rng([]):
        torch.manual_seed(settings.training.seed)
        names = [readings.channels[code] for code in np.argsort(-np.bincount(readings.channel))[:_MOST_CHANNELS]]
        network = starting_network(serving, settings.network, names)
        tape = _without_leaders(served, readings, names)
        leaders = find_leaders(network, tape, training, readings, names)
        if any(leaders.values()):
            del served, tape
            tape = record(readings, Model(network, leaders), settings, start, only_step)
            fit_leads(network, tape, training, validation)
        fitted = fit(network, tape, training, validation, settings.training, progress or (lambda done, total: None))

    candidate = Model(fitted.network, leaders, validation.end - 1)
    times = tape.time[gate.rows(tape)].numpy()
    candidate_errors = errors(candidate.network, tape, gate)
    verdict = judge(candidate_errors, served_errors, times, settings.forecast.horizon, settings.training.significance)
    report = msgspec.structs.replace(
        report,
        verdict="promoted" if verdict.promoted else "refused",
        reason=verdict.reason,
        curves=[point for point in fitted.curves if np.isfinite(msgspec.structs.astuple(point)).all()],
        scores=verdict.scores,
        p_value=verdict.p_value,
        learning_rate=fitted.learning_rate,
        leaders={name: found for name, found in leaders.items() if found},
    )
    return Round(candidate, report)


def _without_future(readings: Readings) -> Readings:
    """A device whose clock runs ahead of a fleet that keeps time would fill the gate, and make all else look old."""
    punctual = readings.time - readings.record_time < HOUR
    return readings[punctual] if 2 * np.count_nonzero(punctual) > len(readings) else readings


def _split(times: Ints, trained_until: int | None) -> tuple[Span, Span, Span] | None:
    """Training, validation and gate. The last two lie after all that the serving model has seen."""
    new = np.sort(times if trained_until is None else times[times > trained_until])
    moments = np.unique(new)
    if len(times) < _FEWEST_ROWS or len(moments) < 2 * _FEWEST_MOMENTS:
        return None
    gate = int(min(new[-min(int(_GATE_SHARE * len(times)), len(new) // 2)], moments[-_FEWEST_MOMENTS]))
    earlier = moments[max(0, int(np.searchsorted(moments, gate)) - _FEWEST_MOMENTS)]
    validation = int(min(new[max(0, int(np.searchsorted(new, gate)) - int(_VALIDATION_SHARE * len(times)))], earlier))
    if np.count_nonzero(times < validation) < len(times) / 4:
        return None
    return Span(-NEVER, validation), Span(validation, gate), Span(gate, NEVER)


def _without_leaders(tape: Tape, readings: Readings, names: list[str]) -> Tape:
    """The tape as a model with these channels and no leaders would have made it."""
    places = {name: place for place, name in enumerate(names, 1)}
    index = torch.tensor([places.get(name, 0) for name in readings.channels])
    return dataclasses.replace(tape, leaders=tape.leaders[:, :0], channel=index[readings.channel[tape.source.numpy()]])


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise StreamerError(f"torch cannot use {device!r} ({cause}). Set training.device to cpu.") from None
