"""`streamer tail`"""

from typing import TYPE_CHECKING

import click

from streamer.cli.configuration import with_settings

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("tail")
@click.argument("stream", required=False)
@click.option("--dead", is_flag=True, help="Show dead letters with their reasons; STREAM is then the record's key.")
@click.option(
    "-n", "--last", type=click.IntRange(0, 100_000), default=10, show_default=True, help="Begin this far back."
)
@click.option("--follow/--no-follow", default=True, show_default=True, help="Wait for more.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@with_settings()
def command(settings: "Settings", stream: str | None, dead: bool, last: int, follow: bool, as_json: bool) -> None:
    """Follow forecasts, or dead letters.

    A line has the time that is forecast, the stream, and each channel's forecast and band.

    \b
    Examples:
      streamer tail
      streamer tail pump-1 --json
      streamer tail --dead --no-follow
    """
    import asyncio
    from contextlib import aclosing, suppress

    from aiokafka.errors import KafkaError

    from streamer.errors import StreamerError
    from streamer.ui import feed
    from streamer.ui.tail import dead_letter_lines, forecast_lines

    topic = settings.kafka.dead_letter_topic if dead else settings.kafka.output_topic
    lines = dead_letter_lines if dead else forecast_lines

    async def show() -> None:
        async with aclosing(feed.follow(settings.kafka, topic, stream, last)) as batches:
            async for records in batches:
                click.echo("".join(f"{line}\n" for line in lines(records, as_json)), nl=False)
                if not follow:
                    return

    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(show())
    except (KafkaError, TimeoutError) as error:
        raise StreamerError(f"Cannot read {topic} ({error!r}). `streamer check` tests Kafka.") from None
