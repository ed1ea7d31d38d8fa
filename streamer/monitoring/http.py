"""Listening for HTTP."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from yarl import URL

from streamer.errors import StreamerError


@asynccontextmanager
async def listen(application: web.Application, host: str, port: int, remedy: str) -> AsyncIterator[str]:
    """Serve `application` and yield its address. `remedy` says how to choose another, should this one be taken."""
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise StreamerError(f"Cannot listen on {host}:{port} ({error.strerror}). {remedy}") from None
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()
