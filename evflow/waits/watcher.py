"""File system notifications, shared by all that want them. They are only hints: any of them may go missing.

There are two watches however many folders are wanted, one recursive and one not, since each costs threads and idle
CPU. A watch's folders are fixed, so a change arms a new one before the old one stops.
"""

import asyncio
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import watchfiles

from evflow.waits.hints import lineage

log = logging.getLogger(__name__)

_STEP_MS = 25  # sets both the latency and the idle CPU
_URGENT_STEP_MS = 15
_QUICK_RETRIES = 5
_RETRY_S = 60


@dataclass(eq=False)
class _Interest:
    folder: str
    recursive: bool
    hint: Callable[[str | None], None]
    is_urgent: bool


class Watcher:
    def __init__(self) -> None:
        self._interests: defaultdict[str, set[_Interest]] = defaultdict(set)
        self._landmarks: set[str] = set()  # the folders and their ancestors: when one comes or goes, watches go deaf
        self._stale = asyncio.Event()
        self._watches: list[_Watch] = []
        self._false_starts = 0

    @contextmanager
    def watch(
        self, folder: str, recursive: bool, hint: Callable[[str | None], None], *, is_urgent: bool = False
    ) -> Iterator[None]:
        """`hint` gets a path that may have changed, or None when anything may have. The folder need not exist."""
        interest = _Interest(folder, recursive, hint, is_urgent)
        self._interests[folder].add(interest)
        self._stale.set()
        try:
            yield
        finally:
            self._interests[folder].remove(interest)
            if not self._interests[folder]:
                del self._interests[folder]
            self._stale.set()

    async def run(self) -> None:
        try:
            while True:
                await self._stale.wait()
                self._stale.clear()
                await self._rearm()
        finally:
            for watch in self._watches:
                watch.stop()
            await asyncio.gather(*(watch.ended for watch in self._watches))

    async def _rearm(self) -> None:
        interests = [interest for each in self._interests.values() for interest in each]
        self._landmarks = {path for folder in self._interests for path in lineage(folder)}
        deep, flat = await asyncio.to_thread(_plan, interests)
        old = self._watches
        urgent = {interest.recursive for interest in interests if interest.is_urgent}
        new = [
            _Watch(paths, recursive, _URGENT_STEP_MS if recursive in urgent else _STEP_MS, self._notify, self._recover)
            for paths, recursive in [(deep, True), (flat, False)]
            if paths
        ]
        self._watches = old + new
        await asyncio.gather(*(watch.armed.wait() for watch in new))
        if all(watch.was_armed for watch in new):
            self._false_starts = 0
        for watch in old:
            watch.stop()
        self._watches = [watch for watch in old if not watch.ended.done()] + new
        # A stopped watch drops what it had not yet reported, and a folder may have been made while the new one armed.
        for interest in interests:
            interest.hint(None)
        if (deep, flat) != await asyncio.to_thread(_plan, interests):
            self._stale.set()

    def _notify(self, changes: set[tuple[watchfiles.Change, str]]) -> None:
        for change, path in changes:
            if path in self._landmarks and change is not watchfiles.Change.modified:
                self._stale.set()
            for depth, folder in enumerate(lineage(os.path.dirname(path))):
                for interest in self._interests.get(folder, ()):
                    if interest.recursive or depth == 0:
                        interest.hint(path)

    def _recover(self, error: Exception) -> None:
        """One file name that is not UTF-8 ends a watch, and a folder may vanish while it is being armed."""
        self._false_starts += 1
        gives_up = self._false_starts > _QUICK_RETRIES
        if gives_up:
            log.warning("Cannot watch for file changes, so they are noticed late: %s", error)
        asyncio.get_running_loop().call_later(_RETRY_S if gives_up else 0, self._stale.set)


def _plan(interests: list[_Interest]) -> tuple[set[str], set[str]]:
    """The folders to watch with and without recursion. The nearest one above each tells when it comes or goes."""
    deep = {each.folder for each in interests if each.recursive and os.path.isdir(each.folder)}
    flat = {each.folder for each in interests if not each.recursive and os.path.isdir(each.folder)}
    flat |= {next(filter(os.path.isdir, lineage(os.path.dirname(each.folder)))) for each in interests}
    return deep, flat


class _Watch:
    """Runs on a thread of its own, because arming a large tree takes long."""

    def __init__(
        self,
        folders: set[str],
        recursive: bool,
        step_ms: int,
        notify: Callable[[set[tuple[watchfiles.Change, str]]], None],
        recover: Callable[[Exception], None],
    ) -> None:
        self._loop = loop = asyncio.get_running_loop()
        self.was_armed = False
        self.armed = asyncio.Event()
        self.ended: asyncio.Future[None] = loop.create_future()
        self._stopping = threading.Event()

        def watch() -> None:
            try:
                for changes in watchfiles.watch(
                    *folders,
                    recursive=recursive,
                    watch_filter=None,
                    step=step_ms,
                    debounce=2 * step_ms,
                    stop_event=self,
                    ignore_permission_denied=True,
                ):
                    loop.call_soon_threadsafe(notify, changes)
            except Exception as error:
                loop.call_soon_threadsafe(recover, error)
            finally:
                loop.call_soon_threadsafe(self.armed.set)
                loop.call_soon_threadsafe(self.ended.set_result, None)

        threading.Thread(target=watch, name="evflow-watch", daemon=True).start()

    def is_set(self) -> bool:
        """watchfiles asks this at each step whether to stop, so the first call proves that the watch is armed."""
        if not self.was_armed:
            self.was_armed = True
            self._loop.call_soon_threadsafe(self.armed.set)
        return self._stopping.is_set()

    def stop(self) -> None:
        self._stopping.set()
