"""The page, and the read-only API behind it."""

import importlib.metadata
import ipaddress
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from redis.asyncio import Redis

from streamer.errors import StreamerError
from streamer.monitoring.http import listen
from streamer.settings import Settings
from streamer.storage.kafka import KAFKA_ERRORS
from streamer.storage.redis import explaining_redis_errors
from streamer.storage.registry import Registry
from streamer.ui.fleet import ORDERS, Fleet
from streamer.ui.points import follow_points

_STATIC = Path(__file__).with_name("static")
_HISTORY_POINTS = 150
_MOST_FEEDS = 32
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@asynccontextmanager
async def serve_page(
    settings: Settings, redis: Redis, host: str, port: int, names: Collection[str] = ()
) -> AsyncIterator[str]:
    """Yields the page's address. It answers to IP addresses, `localhost`, `host` and the other `names`."""
    allowed = {name.lower() for name in ("localhost", host, *names)}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Any site can point a name of its own at this machine, and its scripts could then read the page.
        if request.url.host not in allowed and not _is_address(request.url.host):
            raise web.HTTPForbidden(text="This host name is not allowed. Add it with `streamer ui --allow-host NAME`.")
        try:
            with explaining_redis_errors(settings.redis):
                return await handler(request)
        except StreamerError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None

    async with aclosing(Fleet(redis, settings.kafka.group)) as fleet:
        api = _Api(settings, fleet, Registry(redis, settings.kafka.group))
        application = web.Application(middlewares=[guard])
        application.on_response_prepare.append(_add_headers)
        uplot = importlib.metadata.distribution("uplot-python").locate_file("uplot/static")
        application.add_routes(
            [
                web.get("/", _index),
                web.static("/static", _STATIC),
                web.static("/uplot", str(uplot)),
                *(
                    web.get(f"/api/{call.__name__}", call)
                    for call in (api.streams, api.channels, api.points, api.models)
                ),
            ]
        )
        async with listen(application, host, port, "Choose another with --port.") as address:
            yield address


class _Api:
    def __init__(self, settings: Settings, fleet: Fleet, registry: Registry) -> None:
        self._settings, self._fleet, self._registry = settings, fleet, registry
        self._feeds = 0

    async def streams(self, request: web.Request) -> web.Response:
        if (order := request.query.get("sort", "anomaly")) not in ORDERS:
            raise web.HTTPBadRequest(text=f"sort must be one of {', '.join(ORDERS)}.")
        return _json(await self._fleet.search(request.query.get("search", ""), order))

    async def channels(self, request: web.Request) -> web.Response:
        return _json(await self._fleet.channels(request.query.get("stream", "")))

    async def models(self, _: web.Request) -> web.Response:
        catalogue = await self._registry.catalogue()
        return _json({"serving": catalogue.serving, "pinned": catalogue.index.pinned, "rounds": catalogue.index.rounds})

    async def points(self, request: web.Request) -> web.StreamResponse:
        """Server-sent events. After a `problem` the browser connects again by itself."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        await response.prepare(request)
        # Even an empty batch is written, because only a write finds out that the browser has left.
        with suppress(ConnectionError):
            async with aclosing(self._events(request.query.get("stream", ""))) as events:
                async for kind, content in events:
                    await response.write(b"event: %b\ndata: %b\n\n" % (kind, msgspec.json.encode(content)))
        return response

    async def _events(self, stream: str) -> AsyncGenerator[tuple[bytes, Any]]:
        self._feeds += 1
        try:
            if self._feeds > _MOST_FEEDS:
                raise StreamerError(f"{_MOST_FEEDS} charts are open already. Close one, or run another `streamer ui`.")
            async with aclosing(follow_points(self._settings, stream, _HISTORY_POINTS)) as feed:
                async for points in feed:
                    yield b"message", points
        except StreamerError as error:
            yield b"problem", str(error)
        except KAFKA_ERRORS as error:
            yield b"problem", f"Cannot read Kafka ({error!r}). Check that this page has the daemon's settings."
        finally:
            self._feeds -= 1


async def _index(_: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / "index.html")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _json(content: Any) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), content_type="application/json")


def _is_address(host: str | None) -> bool:
    try:
        ipaddress.ip_address(host or "")
    except ValueError:
        return False
    return True
