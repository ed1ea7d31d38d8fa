"""One trainer at a time in a group.

The lease only saves work. Should two overlap, the registry promotes no candidate whose rival has been replaced.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from redis.asyncio import Redis

from streamer.storage.redis import REDIS_ERRORS

_TERM = 15
_RENEW_EVERY = 3

# Taking and renewing are one step, so a lease that Redis has forgotten is taken again.
_TAKE = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return 1
"""
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('UNLINK', KEYS[1]) end"


class Lease:
    def __init__(self, redis: Redis, group: str):
        self._redis, self._key, self._token = redis, f"{group}:trainer", secrets.token_hex(8)
        self.lost = False

    async def take(self) -> bool:
        """False while another trainer has it."""
        self.lost = not await self._redis.eval(_TAKE, 1, self._key, self._token, _TERM)
        return not self.lost

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Renew a lease that was taken, and release it at the end. `lost` turns true if another trainer gets it."""
        renewing = asyncio.create_task(self._renew())
        try:
            yield
        finally:
            releasing = asyncio.create_task(self._release(renewing))
            try:
                await asyncio.shield(releasing)
            finally:
                await releasing  # A stop that has waited for a trainer to die cancels a second time.

    async def _release(self, renewing: asyncio.Task[None]) -> None:
        renewing.cancel()
        await asyncio.wait([renewing])
        with suppress(*REDIS_ERRORS):
            await self._redis.eval(_RELEASE, 1, self._key, self._token)

    async def _renew(self) -> None:
        while not self.lost:
            await asyncio.sleep(_RENEW_EVERY)
            with suppress(*REDIS_ERRORS):
                await self.take()
