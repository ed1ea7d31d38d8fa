"""`streamer replay`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer.cli.files import FILE, read, with_file_settings
from streamer.cli.progress import progress_bar

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("replay")
@click.argument("file", type=FILE)
@click.option(
    "--speed",
    type=click.FloatRange(0, min_open=True),
    metavar="X",
    help="Keep the readings' pace, X times as fast. Without it they are sent at once.",
)
@click.option("--topic", metavar="NAME", help="Where to send them.  [default: kafka.input_topic]")
@with_file_settings()
def command(settings: "Settings", file: Path, speed: float | None, topic: str | None) -> None:
    """Send a file's readings to the input topic.

    Each goes as flat JSON with its own time, keyed by its stream. A topic that is missing is created.

    \b
    Examples:
      streamer replay readings.csv
      streamer replay readings.csv --speed 60      (an hour a minute)
    """
    import uvloop

    from streamer.service.replay import only_input_topic, replay

    topic = topic or only_input_topic(settings.kafka)
    readings = read(file, settings)
    with progress_bar("Sending") as progress:
        uvloop.run(replay(readings, settings.kafka, topic, speed, progress))
    click.echo(f"Sent {len(readings):,} readings to {topic}.", err=True)
