"""The demo's live table."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import Any, Self

from redis.asyncio import Redis
from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from streamer.monitoring.metrics import REGISTRY
from streamer.settings import Settings
from streamer.storage.checkpoints import stored_checkpoints
from streamer.storage.redis import REDIS_ERRORS
from streamer.storage.registry import Registry
from streamer.ui.fleet import stored_state
from streamer.ui.points import Point, follow_points
from streamer.ui.wording import NOTHING, count, percent, plain_console, table

_POINTS_A_BATCH = 100
_LOOK_UP_EVERY = 2.0
_PRINT_EVERY = 15.0


class Screen:
    """Redraws in place on a terminal. Elsewhere it prints the table now and then, and at the end."""

    def __init__(self, settings: Settings, redis: Redis, streams: Sequence[str]) -> None:
        self._settings, self._redis, self._streams = settings, redis, streams
        self._live = Live(console=plain_console(), refresh_per_second=4)
        self._before: dict[tuple[str, str], dict[str, Any]] = {}
        self._newest: dict[tuple[str, str], dict[str, Any]] = {}
        self._skill: dict[tuple[str, str], float | None] = {}
        self._model = NOTHING
        self._retrain = "none yet"

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._before:
            self._live.update("")
        self._live.stop()
        if not self._live.console.is_terminal:
            self.say("")

    def say(self, content: RenderableType) -> None:
        self._live.console.print(content)

    def wait(self, reason: str) -> None:
        self._live.update(Spinner("dots", reason))

    async def show(self, page: str, seconds: float | None, stop: asyncio.Event) -> None:
        while not (stop.is_set() or _metric("readings_total", outcome="forecast")):
            await asyncio.sleep(0.1)
        if stop.is_set():
            return
        looked_up, printed = 0.0, time.monotonic()
        async with aclosing(follow_points(self._settings, None, _POINTS_A_BATCH)) as feed:
            async for points in feed:
                self._take(points)
                if seconds is not None and self._newest:
                    asyncio.get_running_loop().call_later(seconds, stop.set)
                    seconds = None
                if (now := time.monotonic()) - looked_up > _LOOK_UP_EVERY:
                    looked_up = now
                    with suppress(*REDIS_ERRORS):  # The daemon reports an outage.
                        await self._look_up()
                self._live.update(frame := self._frame(page))
                if stop.is_set():
                    return
                if not self._live.console.is_terminal and now - printed > _PRINT_EVERY:
                    printed = now
                    self.say(frame)

    def _take(self, points: list[Point]) -> None:
        for point in points:
            self._model = point["model"]
            for name, channel in point["channels"].items() if point["stream"] in self._streams else ():
                if (series := (point["stream"], name)) in self._newest:
                    self._before[series] = self._newest[series]
                self._newest[series] = channel

    async def _look_up(self) -> None:
        group = self._settings.kafka.group
        checkpoints = await stored_checkpoints(self._redis, group)
        for stream in self._streams:
            if state := await stored_state(checkpoints, stream, vectors=False):
                self._skill |= {(stream, name): channel["skill"] for name, channel in state["channels"].items()}
        if rounds := (await Registry(self._redis, group).catalogue()).index.rounds:
            self._retrain = f"{rounds[-1].verdict}. {rounds[-1].reason}"

    def _frame(self, page: str) -> RenderableType:
        band = f"{self._settings.forecast.coverage:.0%} band"
        rows = table("Stream", "Channel", "Actual", "Forecast", band, "Skill", "", left=2)
        for column, width in zip(rows.columns[2:], (8, 8, 18, 5, 7), strict=True):
            column.min_width = width
        for series, made in sorted(self._before.items()):
            seen, skill = self._newest[series], self._skill.get(series)
            anomalous = (seen["anomaly"] or 0) > 1
            rows.add_row(
                *series,
                Text(_figure(seen["value"]), "bold red" if anomalous else "bold"),
                Text(_figure(made["forecast"]), "cyan"),
                Text(f"{_figure(made['lower'])} to {_figure(made['upper'])}", "dim"),
                Text(percent(skill), "green" if skill and skill > 0.05 else ""),
                Text("anomaly" * anomalous, "bold red"),
            )
        forecasts = _metric("readings_total", outcome="forecast")
        return Group(
            "",
            rows,
            Text("\nSkill is the share of the last value's error that the forecasts remove.", "dim"),
            f"Fleet    {count(int(forecasts or 0))} forecasts, skill {percent(_metric('skill_ratio'))}, "
            f"{percent(_metric('coverage_ratio'))} inside the band",
            f"Model    {self._model}{', retraining now' * bool(_metric('retrain_running'))}",
            f"Retrain  {self._retrain}",
            f"Charts   {page}   (Ctrl-C stops the demo)",
        )


def _metric(name: str, **labels: str) -> float | None:
    value = REGISTRY.get_sample_value(f"streamer_{name}", labels)
    return None if value is None or math.isnan(value) else value


def _figure(value: float | None) -> str:
    return NOTHING if value is None else f"{value:z.2f}"
