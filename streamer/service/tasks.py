"""Running loops side by side."""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from typing import Any

_PATIENCE_SECONDS = 0.25


async def first_of(*work: Coroutine[Any, Any, Any]) -> None:
    """Run all until one returns or raises, and end the others.

    A TaskGroup would not do. It cancels only once, and the clients swallow a cancellation that meets an answer or an
    error. That would leave a partition at work after it has been given up.
    """
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await end(tasks)
    for task in filter(done.__contains__, tasks):
        task.result()


async def until(condition: Callable[[], bool], changed: asyncio.Event) -> None:
    while not condition():
        changed.clear()
        await changed.wait()


async def end(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel them, again if need be, and wait until they are gone. What they raise on the way is dropped."""
    await asyncio.shield(_insist(tasks))


async def _insist(tasks: Collection[asyncio.Task[Any]]) -> None:
    ended = asyncio.gather(*tasks, return_exceptions=True)
    while not ended.done():
        for task in tasks:
            task.cancel()
        await asyncio.wait([ended], timeout=_PATIENCE_SECONDS)
