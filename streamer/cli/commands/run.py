"""`streamer run`."""

import gc
from typing import TYPE_CHECKING

import click

from streamer.cli.configuration import with_settings

if TYPE_CHECKING:
    import asyncio

    from streamer.settings import Settings


@click.command("run")
@with_settings()
def command(settings: "Settings") -> None:
    """Forecast every reading on the input topic.

    Start more of them, each with its own http.port, to share the partitions. SIGTERM or Ctrl-C commits, writes a
    checkpoint and exits.

    \b
    Examples:
      streamer run
      streamer run --config streamer.yaml
      streamer run --set kafka.input_topic=plant.sensors --set forecast.horizon=12
    """
    from streamer.cli.stopping import until_stopped
    from streamer.monitoring.logs import configure_logging

    async def serve(stop: "asyncio.Event") -> None:
        # Imported once signals are handled, so that one that comes during these seconds is a clean stop too.
        # Imports leave no garbage, and looking for it among torch's objects costs a tenth of the start.
        gc.disable()
        from streamer.service.daemon import run

        gc.freeze()
        gc.enable()
        await run(settings, stop)

    configure_logging(settings.monitoring)
    until_stopped(serve)
