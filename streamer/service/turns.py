"""Shares the one event loop between heavy work and everything that must stay prompt."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_PASSES_FOR_A_REQUEST = 12


class Turns:
    """Without it, many busy partitions would all compute within one pass of the loop, and heartbeats would starve."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self.usual_seconds = 0.0
        """How long the longer of the last turns took."""

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """First come, first served. Before a turn begins, answers are read and requests sent.

        Each takes several passes of the loop, and would otherwise wait out a turn between one pass and the next.
        """
        async with self._lock:
            for _ in range(_PASSES_FOR_A_REQUEST):
                await asyncio.sleep(0)
            started = time.monotonic()
            yield
            self.usual_seconds = max(time.monotonic() - started, 0.8 * self.usual_seconds)
