"""The coroutine behind one `Files` dataset: it compares the folder with the stored record, and reports what differs."""

import asyncio
import logging
import math
import os
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

from evflow.core.effects import WatchFiles
from evflow.core.globs import stamp
from evflow.core.inputs import FileSettled, FilesVanished, FileVersion, Input
from evflow.core.instants import SECOND
from evflow.waits.file_tree import Changes, FileTree
from evflow.waits.hints import Hints, next_scan_time
from evflow.waits.watcher import Watcher

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_FILES_PER_TURN = 200


@dataclass
class _Candidate:
    status: os.stat_result
    due: float  # on the loop's clock; infinite while it lacks its marker or cannot be read
    lacks_marker: bool = False
    leftover_marker: str | None = None  # the stamp of a marker that does not count for it


class FileTrigger:
    def __init__(
        self,
        order: WatchFiles,
        tree: FileTree,
        seen: dict[str, str | None],
        report: Callable[[Input], Awaitable[Any]],
        threads: Executor,
    ) -> None:
        self._order = order
        self._tree = tree
        self._known = {tree.absolute(path): seen_stamp for path, seen_stamp in seen.items()}
        self._report = report
        self._threads = threads
        self._candidates: dict[str, _Candidate] = {}
        self._loop = asyncio.get_running_loop()

    async def run(self, watcher: Watcher) -> None:
        tree, hints = self._tree, Hints(self._tree.may_matter)
        try:
            with watcher.watch(tree.folder, tree.is_recursive, hints.add):
                scan_time = 0.0
                while True:
                    hinted = await hints.take(min([scan_time, *(each.due for each in self._candidates.values())]))
                    paths = {path for path in hinted if path}
                    began = self._loop.time()
                    if None in hinted or began >= scan_time or await self._off_loop(tree.needs_scan, paths):
                        changes = await self._off_loop(tree.scan, self._known)
                        scan_time = next_scan_time(began)
                        self._recheck_markers()
                    else:
                        changes = await self._off_loop(tree.look, paths, self._known)
                        if any(map(tree.is_marker, paths)):
                            self._recheck_markers()
                    await self._note(changes)
                    await self._report_settled()
        finally:
            tree.abandoned.set()

    def _recheck_markers(self) -> None:
        for candidate in self._candidates.values():
            if candidate.due == math.inf:
                candidate.due = 0

    async def _note(self, changes: Changes) -> None:
        due, vanished = self._loop.time() + self._order.feed.settle / SECOND, []
        for path, status in changes.items():
            candidate = self._candidates.get(path)
            if status is None:
                self._candidates.pop(path, None)
                if path in self._known:
                    del self._known[path]
                    vanished.append(self._tree.recorded(path))
            elif candidate is None or stamp(candidate.status) != stamp(status):
                self._candidates[path] = _Candidate(status, due)
        for start in range(0, len(vanished), _FILES_PER_TURN):
            await self._report(FilesVanished(self._order.dag_ids, vanished[start : start + _FILES_PER_TURN]))

    async def _report_settled(self) -> None:
        now = self._loop.time()
        settled = [path for path, candidate in self._candidates.items() if candidate.due <= now]
        settled.sort(key=lambda path: (self._candidates[path].status.st_mtime_ns, path))
        for start in range(0, len(settled), _FILES_PER_TURN):
            paths = settled[start : start + _FILES_PER_TURN]
            versions = await self._off_loop(self._read_marked, paths)
            changed = [path for path, version in versions.items() if version is None]
            for path in paths:
                self._candidates[path].due = math.inf
            await asyncio.gather(*(self._hand_over(path, each) for path, each in versions.items() if each))
            if changed:
                await self._note(await self._off_loop(self._tree.look, changed, {}))

    async def _hand_over(self, path: str, version: FileVersion) -> None:
        if await self._report(FileSettled(self._order.uri, version)):
            del self._candidates[path]
            self._known[path] = version.stamp
        else:
            self._candidates[path].leftover_marker = version.early_marker
            log.warning(
                "%s waits, since its marker %s is older than it and may be left over. "
                "Touch the marker once the file is complete.",
                path,
                self._tree.marker_path(path),
            )

    def _read_marked(self, paths: Iterable[str]) -> dict[str, FileVersion | None]:
        versions = {}
        for path in paths:
            candidate, marker = self._candidates[path], self._tree.marker_status(path)
            if self._order.feed.marker and marker is None:
                if not candidate.lacks_marker:
                    log.info("%s waits for its marker %s", path, self._tree.marker_path(path))
                candidate.lacks_marker = True
            elif marker is None or stamp(marker) != candidate.leftover_marker:
                versions[path] = self._tree.read(path, candidate.status, marker)
        return versions

    async def _off_loop(self, function: Callable[..., Result], *args: Any) -> Result:
        return await self._loop.run_in_executor(self._threads, function, *args)
