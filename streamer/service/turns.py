"""Shares the one event loop between heavy work and everything that must stay prompt."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_HEAVY_SECONDS = 0.002
_PASSES_FOR_A_REQUEST = 10


class Turns:
    """Without it, many busy partitions would all compute within one pass of the loop, and heartbeats would starve."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self.usual_seconds = 0.0
        """How long the longer of the last turns took."""

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """First come, first served. After a heavy turn, answers are read and requests sent before the next begins."""
        async with self._lock:
            started = time.monotonic()
            yield
            seconds = time.monotonic() - started
            self.usual_seconds = max(seconds, 0.8 * self.usual_seconds)
            if seconds > _HEAVY_SECONDS:
                for _ in range(_PASSES_FOR_A_REQUEST):
                    await asyncio.sleep(0)
