"""`streamer simulate`"""

from typing import TYPE_CHECKING

import click

from streamer.cli.configuration import with_settings

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("simulate")
@click.option("--seconds", type=click.FloatRange(0), help="Stop after this long.")
@with_settings()
def command(settings: "Settings", seconds: float | None) -> None:
    """Send the demo's made-up readings to the input topic.

    It creates the topic if there is none, and gives an empty one ten minutes of history first.

    \b
    Examples:
      streamer simulate
      streamer simulate --set kafka.input_topic=trial --seconds 60
    """
    import asyncio

    from streamer.cli.stopping import until_stopped
    from streamer.demo.simulator import open_simulator
    from streamer.monitoring.logs import configure_logging

    async def simulate(stop: asyncio.Event) -> None:
        async with open_simulator(settings.kafka) as simulator:
            click.echo(f"Sending readings to {settings.kafka.input_topic[0]}")
            if seconds is not None:
                asyncio.get_running_loop().call_later(seconds, stop.set)
            await simulator.run(stop)

    configure_logging(settings.monitoring)
    until_stopped(simulate)
