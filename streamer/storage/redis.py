"""The one place that knows how to reach Redis: a lone server, the master behind Sentinel, or a Cluster."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, cast
from urllib.parse import urlsplit

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoPermissionError, RedisClusterException, RedisError

from streamer.errors import StreamerError
from streamer.settings.servers import Login, RedisSettings

REDIS_ERRORS = (RedisError, RedisClusterException, OSError)
"""What an outage raises. A cluster's errors are not RedisErrors."""

_SENTINEL_PORT = 26379


@asynccontextmanager
async def connect_redis(settings: RedisSettings) -> AsyncIterator[Redis]:
    """A client that connects when first used, and again after an outage.

    It never repeats a command, since a failed one may have been applied. Keep each command and script to one key,
    and it works the same on a cluster.
    """
    url = settings.url.get_secret_value()
    # Every partition may be talking at once, and a full pool raises instead of waiting.
    transport = {"retry": Retry(NoBackoff(), 0), "max_connections": 10_000, **_tls(settings)}
    options: dict[str, Any] = {**transport, **parse_url(url), **_login(settings)}
    options.pop("connection_class", None)
    if "path" in options:
        options["unix_socket_path"] = options.pop("path")
    async with AsyncExitStack() as stack:
        if settings.sentinel.servers:
            addresses = [urlsplit(f"//{server}") for server in settings.sentinel.servers]
            servers = [(str(address.hostname), address.port or _SENTINEL_PORT) for address in addresses]
            sentinel = Sentinel(servers, sentinel_kwargs={**transport, **_login(settings.sentinel)})
            stack.push_async_callback(sentinel.aclose)
            options = {name: value for name, value in options.items() if name not in ("host", "port")}
            client = sentinel.master_for(_location(settings).partition(":")[0], **options)
        else:
            client = RedisCluster(**options) if settings.cluster else Redis(**options)
        stack.push_async_callback(client.aclose)
        yield cast(Redis, client)


def describe_redis(settings: RedisSettings) -> str:
    """Where it is, without credentials."""
    watchers = f" behind the sentinels {', '.join(settings.sentinel.servers)}" if settings.sentinel.servers else ""
    return f"Redis at {_location(settings)}{watchers}"


@contextmanager
def explaining_redis_errors(settings: RedisSettings) -> Iterator[None]:
    """For commands that should stop at an outage: turns it into a StreamerError."""
    try:
        yield
    except (RedisError, RedisClusterException) as error:
        cause = str(error).rstrip(".")
        raise StreamerError(f"Cannot use {describe_redis(settings)} ({cause}). {_remedy(error)}") from None


def _remedy(error: Exception) -> str:
    if isinstance(error, AuthenticationError):
        return "Check redis.username and redis.password."
    if isinstance(error, NoPermissionError):
        return "Give the user the rights that docs/connecting.md lists."
    if type(error).__name__ == "MovedError":
        return "It is a cluster: set redis.cluster to true."
    if "certificate" in str(error).lower():
        return "Check the files in redis.tls."
    return "Check that it is running and writable, and redis.url (rediss:// for TLS)."


def _location(settings: RedisSettings) -> str:
    # Not `hostname`, which lowers the case of a master's name.
    parts = urlsplit(settings.url.get_secret_value())
    return parts.netloc.rpartition("@")[2] or parts.path


def _login(login: Login) -> dict[str, str]:
    return {
        name: value for name, value in {"username": login.username, "password": login.read_password()}.items() if value
    }


def _tls(settings: RedisSettings) -> dict[str, Any]:
    if urlsplit(settings.url.get_secret_value()).scheme != "rediss":
        return {}
    tls = settings.tls
    files = {"ssl_ca_certs": tls.ca_file, "ssl_certfile": tls.cert_file, "ssl_keyfile": tls.key_file}
    return {"ssl": True} | {name: str(file) for name, file in files.items() if file}
