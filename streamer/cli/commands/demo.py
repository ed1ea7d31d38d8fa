"""`streamer demo`"""

from typing import TYPE_CHECKING

import click

from streamer.cli.configuration import with_settings

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("demo")
@click.option("--seconds", type=click.FloatRange(0), help="Stop this long after the first forecast.")
@click.option("--port", type=click.IntRange(0, 65535), default=8464, show_default=True, help="The page's port.")
@with_settings()
def command(settings: "Settings", seconds: float | None, port: int) -> None:
    """Forecast a simulated plant, live in the terminal and in a browser.

    It needs Kafka and Redis, which scripts/demo starts. It keeps to a group and topics of its own, all named
    streamer-demo, so it never mixes with real readings.

    \b
    Examples:
      streamer demo
      streamer demo --seconds 60 --set forecast.horizon=48
    """
    from streamer.cli.stopping import until_stopped
    from streamer.demo.show import run_demo

    until_stopped(lambda stop: run_demo(settings, port, seconds, stop))
