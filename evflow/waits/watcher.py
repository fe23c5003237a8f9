"""File system notifications, shared by all that want them. They are only hints: any of them may go missing.

There are two watches however many folders are wanted, one recursive and one not, since each costs threads and idle
CPU. A watch's folders are fixed, so a change arms a new one before the old one stops.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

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


@dataclass
class _Plan:
    """All by real paths, since a folder that has two names is reported under only one of them."""

    interests: dict[str, list[_Interest]] = field(default_factory=dict)  # by folder
    deep: set[str] = field(default_factory=set)  # the folders to watch with recursion
    flat: set[str] = field(default_factory=set)
    landmarks: set[str] = field(default_factory=set)  # when one comes or goes, watches go deaf


class Watcher:
    def __init__(self) -> None:
        self._interests: set[_Interest] = set()
        self._plan = _Plan()
        self._stale = asyncio.Event()
        self._watches: list[_Watch] = []
        self._false_starts = 0

    @contextmanager
    def watch(
        self, folder: str, recursive: bool, hint: Callable[[str | None], None], *, is_urgent: bool = False
    ) -> Iterator[None]:
        """`hint` gets a path that may have changed, or None when anything may have. The folder need not exist."""
        interest = _Interest(folder, recursive, hint, is_urgent)
        self._interests.add(interest)
        self._stale.set()
        try:
            yield
        finally:
            self._interests.remove(interest)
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
        interests = list(self._interests)
        self._plan = plan = await asyncio.to_thread(_plan, interests)
        old = self._watches
        urgent = {interest.recursive for interest in interests if interest.is_urgent}
        new = [
            _Watch(paths, recursive, _URGENT_STEP_MS if recursive in urgent else _STEP_MS, self._notify, self._recover)
            for paths, recursive in [(plan.deep, True), (plan.flat, False)]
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
        if plan != await asyncio.to_thread(_plan, interests):
            self._stale.set()

    def _notify(self, changes: set[tuple[watchfiles.Change, str]]) -> None:
        for change, path in changes:
            if path in self._plan.landmarks and change is not watchfiles.Change.modified:
                self._stale.set()
            for depth, folder in enumerate(lineage(os.path.dirname(path))):
                for interest in self._plan.interests.get(folder, ()):
                    if interest.recursive or depth == 0:
                        interest.hint(os.path.join(interest.folder, path.removeprefix(folder).lstrip("/")))

    def _recover(self, error: Exception) -> None:
        """One file name that is not UTF-8 ends a watch, and a folder may vanish while it is being armed."""
        self._false_starts += 1
        gives_up = self._false_starts > _QUICK_RETRIES
        if gives_up:
            log.warning("Cannot watch for file changes, so they are noticed late: %s", error)
        asyncio.get_running_loop().call_later(_RETRY_S if gives_up else 0, self._stale.set)


def _plan(interests: list[_Interest]) -> _Plan:
    """Besides each folder, the nearest one above it and above each link on the way tells when it comes or goes."""
    plan = _Plan()
    for interest in interests:
        folder = _real(interest.folder)
        plan.interests.setdefault(folder, []).append(interest)
        if os.path.isdir(folder):
            (plan.deep if interest.recursive else plan.flat).add(folder)
        links = map(os.path.split, filter(os.path.islink, lineage(interest.folder)))
        for path in (folder, *(os.path.join(_real(parent), name) for parent, name in links)):
            plan.landmarks.update(lineage(path))
            plan.flat.add(next(filter(os.path.isdir, lineage(os.path.dirname(path)))))
    return plan


def _real(path: str) -> str:
    """Only the part that exists is resolved, as the rest may be no valid path."""
    known = next(filter(os.path.lexists, lineage(path)))
    try:
        return os.path.normpath(os.path.join(os.path.realpath(known), path.removeprefix(known).lstrip("/")))
    except OSError:  # a link that went just now, or may not be read
        return path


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
