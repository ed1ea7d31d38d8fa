"""`/metrics`, `/healthz` and `/readyz`."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from streamer.monitoring.health import Health
from streamer.monitoring.http import listen
from streamer.monitoring.metrics import REGISTRY
from streamer.settings.monitoring import HttpSettings


def serve(settings: HttpSettings, health: Health, refresh: Callable[[], None]) -> AbstractAsyncContextManager[str]:
    """Answer while the context is open; it yields the address.

    `refresh` sets the gauges before each scrape, so nothing is measured while nobody looks. It runs on the caller's
    event loop, as do the checks: a loop that is blocked outright fails them by not answering.
    """

    async def metrics(_: web.Request) -> web.Response:
        refresh()
        return web.Response(body=generate_latest(REGISTRY), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def healthz(_: web.Request) -> web.Response:
        return _verdict("the serving loop is stuck" if health.stuck else None)

    async def readyz(_: web.Request) -> web.Response:
        return _verdict(health.waiting_for and f"waiting for {health.waiting_for}")

    application = web.Application()
    application.add_routes([web.get(f"/{handler.__name__}", handler) for handler in (metrics, healthz, readyz)])
    return listen(application, settings.host, settings.port, "Give each worker on a machine its own http.port.")


def _verdict(problem: str | None) -> web.Response:
    return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)
