"""The simulator, the daemon, the page and the terminal table, in one process."""

import asyncio
from contextlib import AsyncExitStack

from streamer.demo.screen import Screen
from streamer.demo.simulator import open_simulator
from streamer.monitoring.logs import configure_logging
from streamer.service import daemon
from streamer.settings import Settings
from streamer.settings.inputs import InputSettings
from streamer.settings.section import Section
from streamer.storage.redis import connect_redis, explaining_redis_errors
from streamer.ui.server import serve_page

_FEATURED = ("oven-1", "pump-1", "tank-1", "turbine-1")


def demo_settings(settings: Settings) -> Settings:
    """The same servers, but a group and topics apart from any real ones, and defaults that show more, sooner."""

    def with_defaults(section: Section, **values: object) -> Section:
        return section.model_copy(update={key: values[key] for key in values.keys() - section.model_fields_set})

    group = f"{settings.kafka.group}-demo"
    places = {
        "group": group,
        "input_topic": (f"{group}.readings",),
        "input_pattern": None,
        "output_topic": f"{group}.forecasts",
        "dead_letter_topic": f"{group}.dead",
    }
    sections = {
        "kafka": settings.kafka.model_copy(update=places),
        "input": InputSettings(),
        "forecast": with_defaults(settings.forecast, horizon=12),
        "state": with_defaults(settings.state, checkpoint_every=2.0).model_copy(update={"history_files": ()}),
        "training": with_defaults(settings.training, first_after=20.0, every=60.0, budget=20.0),
        "monitoring": with_defaults(settings.monitoring, streams=_FEATURED, window=30.0, log_level="warning"),
    }
    return settings.model_copy(update=sections)


async def run_demo(settings: Settings, port: int, seconds: float | None, stop: asyncio.Event) -> None:
    settings = demo_settings(settings)
    async with AsyncExitStack() as stack:
        redis = await stack.enter_async_context(connect_redis(settings.redis))
        screen = stack.enter_context(Screen(settings, redis, _FEATURED))
        # After the screen has taken over standard error, so that log lines appear above the table.
        configure_logging(settings.monitoring)
        with explaining_redis_errors(settings.redis):
            await redis.ping()
        page = await stack.enter_async_context(serve_page(settings, redis, "127.0.0.1", port))
        screen.say(f"Charts of every stream are at {page}")
        simulator = await stack.enter_async_context(open_simulator(settings.kafka))
        screen.wait("Priming on the plant's history. A first run also compiles the engine, in half a minute.")
        work = (daemon.run(settings, stop), simulator.run(stop), screen.show(page, seconds, stop))
        tasks = list(map(asyncio.create_task, work))
        # The daemon must be left to commit and checkpoint, so none is cancelled when another ends.
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        stop.set()
        await asyncio.wait(tasks)
        await asyncio.gather(*tasks)
