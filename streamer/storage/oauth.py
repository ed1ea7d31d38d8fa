"""Bearer tokens for Kafka's OAUTHBEARER: from a file, or by OAuth's client credentials grant."""

import base64
import time
from urllib.parse import quote_plus

import aiohttp
import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import SaslAuthenticationFailed

from streamer.errors import StreamerError
from streamer.settings.servers import Sasl, read_secret


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 0


_tokens: dict[tuple[object, ...], tuple[str, float]] = {}
"""Each token and when to renew it. A worker has a client for every partition, and they share it."""


class TokenProvider(AbstractTokenProvider):
    def __init__(self, sasl: Sasl):
        self._sasl = sasl

    def extensions(self) -> dict[str, str]:
        return self._sasl.extensions

    async def token(self) -> str:
        sasl = self._sasl
        try:
            if sasl.token_file:
                return (read_secret(None, sasl.token_file) or "").strip()
            client = (sasl.token_url, sasl.username, sasl.read_password(), sasl.scope)
            if client not in _tokens or _tokens[client][1] <= time.monotonic():
                grant = await self._ask()
                _tokens[client] = grant.access_token, time.monotonic() + grant.expires_in / 2
            return _tokens[client][0]
        except (StreamerError, aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            # aiokafka tries again after an error of its own kind. Any other ends its background tasks.
            raise SaslAuthenticationFailed(f"no token: {str(error) or 'kafka.sasl.token_url is silent'}") from None

    async def _ask(self) -> _Grant:
        sasl = self._sasl
        form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
        # RFC 6749, 2.3.1: the id and the secret are form-encoded first.
        login = f"{quote_plus(sasl.username or '')}:{quote_plus(sasl.read_password() or '')}"
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), trust_env=True) as http,
            http.post(str(sasl.token_url), data=form, headers=headers, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise StreamerError(f"kafka.sasl.token_url answered {response.status} {response.reason}")
            return msgspec.json.decode(await response.read(), type=_Grant, strict=False)
