"""The report's charts, as inline SVG. Users' names are never drawn: the page holds them, as text."""

import contextlib
import io
import itertools
from collections.abc import Iterator

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streamer.evaluation.results import LEVEL, Backtest, Example, Scorecard, Trace
from streamer.forecasting.columns import Floats, Ints

INK, MUTED, FAINT, LINE = "#17202e", "#647086", "#a9b2c2", "#e8ebf1"
BLUE, ORANGE, RED = "#2f6fed", "#e8710a", "#d92d3a"
_OTHERS = ("#12a37f", "#8e5bd9", "#e0a400", "#d9569b", "#14a3c7", "#8c6d46", "#647086")
_WIDE, _HALF = 11.0, 5.3
_MOST_DRAWN_AS_VECTORS = 1500
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "streamer",
    "font.size": 9,
    "text.color": MUTED,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": FAINT,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titlecolor": INK,
    "grid.color": LINE,
    "xtick.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.left": False,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.columnspacing": 1.4,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Ours, whatever the caller's matplotlib is set to."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        yield


def series(result: Backtest, example: Example) -> Markup:
    """All of a series above, and its end with the forecast beyond it below."""
    figure = Figure((_WIDE, 5.0), layout="constrained")
    whole, close = figure.subplots(2, height_ratios=(2, 3))
    tested_from = int(1000 * result.folds[0].test_start.timestamp())
    close_from = example.time[-min(len(example.time), max(72, 4 * len(example.future.time)))]
    for axes, since in ((whole, example.time.min()), (close, close_from)):
        shown = example.time >= since
        history, tested = shown & (example.time < tested_from), shown & (example.time >= tested_from)
        width = 1.5 if axes is close else 1.0 if shown.sum() < _MOST_DRAWN_AS_VECTORS else 0.6
        _line(axes, example.time[history], example.value[history], FAINT, width, "History")
        _trace(
            axes, example.tested, example.tested.time >= since, BLUE, width, "Forecast one step ahead, with its band"
        )
        _line(axes, example.time[tested], example.value[tested], INK, 0.8 * width, "Validation: what came")
        _future(axes, example)
        locator = dates.AutoDateLocator()
        axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
        axes.margins(x=0.005)
    for number, fold in enumerate(result.folds, 1):
        start = np.datetime64(fold.test_start.replace(tzinfo=None))
        if example.time[0] <= 1000 * fold.test_start.timestamp() <= example.time[-1]:
            whole.axvline(start, color=FAINT, linewidth=0.8, linestyle=(0, (3, 3)))
            label = f"fold {number}" if len(result.folds) < 8 else str(number)
            whole.text(start, 1.02, label, transform=whole.get_xaxis_transform(), size=8)
    whole.set_title("The whole series")
    close.set_title("The last readings, and the forecast past the end")
    figure.legend(*close.get_legend_handles_labels(), loc="outside upper right", ncols=4)
    return _svg(figure, "History, validation, forecasts and band")


def skill(result: Backtest) -> Markup:
    figure, axes = _skill_axes(result, 3.1)
    steps, skills = _skills(result)
    significant = np.array([scores.significant for scores in result.horizons])
    for place, fold in enumerate(result.folds if len(result.folds) > 1 else []):
        axes.plot(*_skills(fold), color=BLUE, alpha=0.22, linewidth=1, label=None if place else "Each fold")
    axes.plot(steps, skills, color=BLUE, linewidth=2)
    size = 7 if len(steps) <= 48 else 4.5
    for chosen, face, label in ((significant, BLUE, f"Significant (p < {LEVEL})"), (~significant, "w", "May be luck")):
        axes.plot(steps[chosen], skills[chosen], "o", color=BLUE, markerfacecolor=face, markersize=size, label=label)
    axes.axhline(result.threshold, color=RED, linewidth=1, linestyle="--", label=f"Threshold ({result.threshold:g})")
    if reach := result.predictability_horizon:
        axes.axvspan(0.5, reach + 0.5, color=BLUE, alpha=0.06, linewidth=0, label="Predictability horizon")
    _keep_in_view(axes, skills)
    figure.legend(loc="outside upper right", ncols=5)
    return _svg(figure, "Skill by horizon")


def contenders(result: Backtest) -> Markup:
    figure, axes = _skill_axes(result, 3.3)
    marker = "o" if len(result.horizons) <= 24 else ""
    axes.plot(*_skills(result), color=BLUE, linewidth=2.6, marker=marker, label="streamer", zorder=3)
    looks = itertools.cycle(itertools.product(("-", "--"), _OTHERS))
    for rival in result.comparisons:
        if rival.name != "last-value":
            dash, colour = next(looks)
            label = rival.name.replace("$", r"\$")
            axes.plot(*_skills(rival), dash, color=colour, linewidth=1.3, marker=marker, markersize=3, label=label)
    _keep_in_view(axes, _skills(result)[1])
    figure.legend(loc="outside right upper")
    return _svg(figure, "Each contender's skill by horizon")


def curves(result: Backtest, measure: str) -> Markup:
    """`measure` is `loss` or `mae`. The rounds stand side by side."""
    rounds = [(number, fold.training.curves) for number, fold in enumerate(result.folds, 1) if fold.training]
    rounds = [found for found in rounds if found[1]][-4:]
    figure = Figure((_HALF, 2.5), layout="constrained")
    panels = figure.subplots(1, len(rounds), sharey=True, squeeze=False)[0]
    for axes, (number, points) in zip(panels, rounds, strict=True):
        for part, colour in (("training", BLUE), ("validation", ORANGE)):
            values = [point[f"{part}_{measure}"] for point in points]
            axes.plot([point["step"] for point in points], values, "o-", color=colour, markersize=3, label=part.title())
        axes.set_title(f"Fold {number}")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(3, integer=True))
    figure.supxlabel("Gradient steps", size=9)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return _svg(figure, f"Training and validation {measure}")


def priming(result: Backtest) -> Markup:
    figure = Figure((_WIDE, 2.7), layout="constrained")
    axes, ages = figure.subplots(), result.priming.ages
    places = np.arange(len(ages))
    primed, reset = np.array([(age.primed_skill, age.reset_skill) for age in ages]).T
    axes.fill_between(places, primed, reset, color=ORANGE, alpha=0.1, linewidth=0)
    axes.plot(places, primed, "o-", color=BLUE, label="Primed")
    axes.plot(places, reset, "o-", color=ORANGE, label="Reset")
    for place, age in enumerate(ages):
        if age.first == result.priming.catch_up:
            axes.axvline(place, color=MUTED, linewidth=1, linestyle=":", label="Caught up")
    axes.axhline(0, color=MUTED, linewidth=0.8)
    axes.set_xticks(places, [f"{age.first}\N{EN DASH}{age.last}" if age.last > 2 else str(age.last) for age in ages])
    axes.set(xlabel="Readings since the reset", ylabel="Skill one step ahead")
    figure.legend(loc="outside upper right", ncols=3)
    return _svg(figure, "Primed against reset")


def _skill_axes(result: Backtest, height: float) -> tuple[Figure, Axes]:
    figure = Figure((_WIDE, height), layout="constrained")
    axes = figure.subplots()
    axes.axhline(0, color=MUTED, linewidth=0.8)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(16, integer=True, min_n_ticks=1))
    axes.set(xlim=(0.5, len(result.horizons) + 0.5), xlabel="Steps ahead", ylabel="Skill (0 is the last value)")
    return figure, axes


def _skills(card: Scorecard) -> tuple[Ints, Floats]:
    return np.arange(1, len(card.horizons) + 1), np.array([scores.skill for scores in card.horizons], float)


def _keep_in_view(axes: Axes, skills: Floats) -> None:
    """A hopeless rival runs off the chart rather than flatten everyone else."""
    bottom, top = axes.get_ylim()
    bottom = max(bottom, min(-0.3, 1.1 * np.nanmin(skills, initial=0)))
    axes.set_ylim(min(bottom, -0.03), min(1.05, max(0.15, top if top < 1 else 1.05)))


def _broken(time: Ints, *columns: Floats) -> list[np.ndarray]:
    """Dates and columns, with a hole wherever the readings paused."""
    gaps = np.diff(time)
    holes = np.flatnonzero(gaps > 10 * (np.median(gaps[gaps > 0]) if (gaps > 0).any() else 0)) + 1
    stamps = np.insert(time, holes, time[holes]).astype("datetime64[ms]")
    return [stamps, *(np.insert(column, holes, np.nan) for column in columns)]


def _line(axes: Axes, time: Ints, value: Floats, colour: str, width: float, label: str) -> None:
    dense = len(time) > _MOST_DRAWN_AS_VECTORS
    axes.plot(*_broken(time, value), color=colour, linewidth=width, label=label, rasterized=dense)


def _trace(axes: Axes, trace: Trace, shown: np.ndarray, colour: str, width: float, label: str) -> None:
    time, lower, upper = _broken(trace.time[shown], trace.lower[shown], trace.upper[shown])
    axes.fill_between(
        time, lower, upper, color=colour, alpha=0.18, linewidth=0, rasterized=shown.sum() > _MOST_DRAWN_AS_VECTORS
    )
    _line(axes, trace.time[shown], trace.forecast[shown], colour, width, label)


def _future(axes: Axes, example: Example) -> None:
    future, last = example.future, example.value[-1]
    time = np.append(example.time[-1], future.time).astype("datetime64[ms]")
    forecast, lower, upper = (np.append(last, part) for part in (future.forecast, future.lower, future.upper))
    axes.fill_between(time, lower, upper, color=ORANGE, alpha=0.2, linewidth=0)
    axes.plot(time, forecast, color=ORANGE, label="Past the end of the data")


def _svg(figure: Figure, label: str) -> Markup:
    text = io.StringIO()
    figure.savefig(text, format="svg", dpi=160, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(f'<svg role="img" aria-label="{label}"' + text.getvalue().partition("<svg")[2])
