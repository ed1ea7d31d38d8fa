"""`streamer ui`"""

from typing import TYPE_CHECKING

import click

from streamer.cli.configuration import with_settings

if TYPE_CHECKING:
    from streamer.settings import Settings


@click.command("ui")
@click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen. The page has no login.")
@click.option("--port", type=click.IntRange(0, 65535), default=8464, show_default=True, help="0 takes any free port.")
@click.option("--allow-host", "names", multiple=True, metavar="NAME", help="A host name that the page is reached by.")
@with_settings()
def command(settings: "Settings", host: str, port: int, names: tuple[str, ...]) -> None:
    """Serve a read-only page of live forecasts and models.

    Give it the daemon's settings: it reads the same topics and Redis.

    \b
    Examples:
      streamer ui
      streamer ui --config config/streamer.yaml --port 8080
    """
    import asyncio

    from streamer.cli.stopping import until_stopped
    from streamer.monitoring.logs import configure_logging
    from streamer.storage.redis import connect_redis
    from streamer.ui.server import serve_page

    async def serve(stop: asyncio.Event) -> None:
        async with connect_redis(settings.redis) as redis, serve_page(settings, redis, host, port, names) as address:
            click.echo(f"Forecasts are at {address}")
            await stop.wait()

    configure_logging(settings.monitoring)
    until_stopped(serve)
