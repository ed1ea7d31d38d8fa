"""Running a command until it is told to stop."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

import uvloop

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def until_stopped(work: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `work` to its end. The first SIGINT or SIGTERM sets the event that it is given; a second ends the process."""

    async def main() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def ask_to_stop(*_: object) -> None:
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            if not loop.is_closed():
                loop.call_soon_threadsafe(stop.set)

        # Not the loop's own handlers: they cannot run while it is blocked, as it is by a first compilation.
        for number in _SIGNALS:
            signal.signal(number, ask_to_stop)
        await work(stop)

    uvloop.run(main())
