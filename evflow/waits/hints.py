"""For those who look at files: gathering the watcher's hints, and when to look without one."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

_SCAN_PERIOD_S = 10


class Hints:
    """Collects hints for a coroutine that scans."""

    def __init__(self, is_relevant: Callable[[str], bool]) -> None:
        self._is_relevant = is_relevant
        self._paths: set[str | None] = set()
        self._arrived = asyncio.Event()

    def add(self, path: str | None) -> None:
        if path is None or self._is_relevant(path):
            self._paths.add(path)
            self._arrived.set()

    async def take(self, deadline: float | None) -> set[str | None]:
        """Wait for some, but no longer than until the loop's clock shows `deadline`."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self._arrived.wait()
        self._arrived.clear()
        paths, self._paths = self._paths, set()
        return paths


def next_scan_time(last_scan_began: float) -> float:
    """Scans make up for lost hints, and for file systems that give none. Slow ones are repeated less often."""
    now = asyncio.get_running_loop().time()
    return now + min(max(_SCAN_PERIOD_S, 200 * (now - last_scan_began)), 60 * _SCAN_PERIOD_S)


def lineage(path: str) -> Iterator[str]:
    """The path and each folder above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)
