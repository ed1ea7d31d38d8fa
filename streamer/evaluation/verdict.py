"""What the scores come to, in plain words, and the settings to deploy."""

from collections.abc import Iterator
from typing import Any

from streamer.evaluation.contenders import NETWORKS
from streamer.evaluation.results import Backtest, Comparison, Scores
from streamer.evaluation.wording import counted, duration, percent, steps_in_words
from streamer.settings import Settings

_COVERAGE_SLACK = 0.05
_MOST_NAMED = 5


def verdict(result: Backtest) -> list[str]:
    """The first sentence is the answer."""
    return [*_reach(result), *_weak_channels(result), _bands(result), *_rivals(result), *_priming(result)]


def settings_to_deploy(result: Backtest, settings: Settings) -> dict[str, Any]:
    """What was tested, with the horizon that can be trusted, and any servable contender that did clearly better."""
    deploy = settings.model_dump(mode="json", include={"forecast", "network", "training"}, exclude_defaults=True)
    holding = [place for place, step in enumerate(result.horizons, 1) if _holds(step, result)]
    deploy.setdefault("forecast", {}).update(
        horizon=_trusted(result) or max(holding, default=1), coverage=result.wanted_coverage
    )
    winner = next((rival.name for rival in _winners(result) if rival.name in (*NETWORKS, "starter")), None)
    if winner in NETWORKS:
        deploy.setdefault("network", {}).update(NETWORKS[winner])
        if not settings.training.every:
            del deploy["training"]["every"]
    elif winner or not settings.training.every:
        deploy.setdefault("training", {})["every"] = "off"
    return {section: values for section, values in sorted(deploy.items()) if values}


def _trusted(result: Backtest) -> int:
    """The steps in a row, from the first, that reach the threshold by more than luck."""
    return next((place for place, step in enumerate(result.horizons) if not _holds(step, result)), len(result.horizons))


def _holds(step: Scores, result: Backtest) -> bool:
    return step.reaches(result.threshold) and step.significant


def _reach(result: Backtest) -> Iterator[str]:
    trusted, reach, steps = _trusted(result), result.predictability_horizon, result.horizons
    if trusted:
        span = f"{counted(trusted, 'step')} ({duration(trusted * result.data.cadence_seconds)})"
        yield f"Trust it up to {span} ahead" + (", as far as was tested." if trusted == len(steps) else ".")
        far = f" and {percent(steps[trusted - 1].skill)} lower at step {trusted}" if trusted > 1 else ""
        yield (
            f"Its error is {percent(steps[0].skill)} lower than the last value's at step 1{far}, "
            "which is more than luck."
        )
    elif reach:
        yield "It leads the last value, but that may be luck."
    else:
        yield "One step ahead, it does not beat the last value by enough to matter."
    if reach > trusted:
        yield (
            f"Skill stays above {result.threshold:g} up to step {reach}, but at step {trusted + 1} the lead is not "
            "significant. More history would settle it."
        )
    if later := [place for place, step in enumerate(steps, 1) if place > reach and _holds(step, result)]:
        yield f"Farther out, it clearly beats the last value at {steps_in_words(later)}."
    if unscored := [place for place, step in enumerate(steps, 1) if not step.forecasts]:
        yield f"No reading came at the targets of {steps_in_words(unscored)}, so nothing is known there."


def _weak_channels(result: Backtest) -> Iterator[str]:
    weak = [channel.name for channel in result.channels if not channel.predictability_horizon]
    if weak and result.predictability_horizon:
        more = f" and {len(weak) - _MOST_NAMED} more" if len(weak) > _MOST_NAMED else ""
        yield f"One step ahead, the last value does about as well or better on {', '.join(weak[:_MOST_NAMED])}{more}."


def _bands(result: Backtest) -> str:
    held, wanted = result.overall.coverage or 0, result.wanted_coverage
    reading = "" if abs(held - wanted) <= _COVERAGE_SLACK else f", so it is too {'narrow' if held < wanted else 'wide'}"
    return f"The {100 * wanted:g}% band held {percent(held)} of the readings{reading}."


def _winners(result: Backtest) -> list[Comparison]:
    winners = [rival for rival in result.comparisons if rival.wins and not rival.untrained_folds]
    return sorted(winners, key=lambda rival: -(rival.overall.skill or 0))


def _rivals(result: Backtest) -> Iterator[str]:
    if winners := _winners(result):
        yield f"Over all steps, {', '.join(rival.name for rival in winners)} did clearly better than streamer."
    elif result.comparisons:
        yield "No contender did clearly better."


def _priming(result: Backtest) -> Iterator[str]:
    priming = result.priming
    if priming.early_extra_error is None:
        return
    if priming.catch_up == 1 or (priming.early_extra_error <= priming.tolerance and priming.catch_up):
        yield "Priming makes little difference here."
        return
    cost = f"{percent(abs(priming.early_extra_error))} {'higher' if priming.early_extra_error > 0 else 'lower'}"
    then = (
        f"it catches up after about {counted(priming.catch_up - 1, 'reading')}"
        if priming.catch_up
        else f"it has not caught up after {priming.ages[-1].last:,}"
    )
    yield f"Unprimed, a stream's error is {cost} over its first {priming.early_readings} readings, and {then}."
