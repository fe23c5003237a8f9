"""Cutting the middle out of a log that has grown too large, while its task goes on writing.

A task and its subprocesses write straight to the file, and only ever append, so after a cut they carry on at the new
end. The file is then its start, a note of how much is missing, and its latest output. A reader's offset counts the
missing bytes too, so that it stays valid across a cut.
"""

import asyncio
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

KEPT_BYTES = 10**6  # at each end

_PAUSE_S = 0.1
_TRIES = 3  # for a pause in the output, since what is written during the last try is lost too
_NOTE = "\n[evflow] {:,} bytes of output were cut here, as the log had outgrown the max_log_mb setting.\n"
_NOTE_START = re.compile(rb"\n\[evflow\] ([0-9][0-9,]*) bytes of output were cut here.*\n")

cutting = threading.Lock()  # readers hold it too, so that they see no log half cut


class LogCutter:
    """Logs are measured off the loop and many at a time, so a short attempt pays next to nothing."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._paths: set[str] = set()
        self._has_paths = asyncio.Event()

    def measure(self, path: str) -> None:
        self._paths.add(path)
        self._has_paths.set()

    @contextmanager
    def watching(self, path: str, every_s: float = _PAUSE_S) -> Iterator[None]:
        """For as long as something may append to the log."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def again() -> None:
            nonlocal timer
            self.measure(path)
            timer = loop.call_later(every_s, again)

        timer = loop.call_later(every_s, again)
        try:
            yield
        finally:
            timer.cancel()
            self.measure(path)

    async def run(self) -> None:
        while await self._has_paths.wait():
            await asyncio.sleep(_PAUSE_S)
            self._has_paths.clear()
            paths, self._paths = self._paths, set()
            await asyncio.to_thread(self._cut_all, paths)

    def _cut_all(self, paths: set[str]) -> None:
        for path in paths:
            with suppress(OSError):  # it may not have been made yet, or have been deleted
                cut_if_larger(path, self._limit)


def cut_if_larger(path: str, limit: int) -> None:
    if os.stat(path).st_size <= limit:
        return
    with cutting, open(path, "r+b", buffering=0) as file:
        log = file.fileno()
        missing = bytes_missing(log)
        for _ in range(_TRIES):
            if (size := os.fstat(log).st_size) <= limit:  # the task has emptied it
                return
            note = _NOTE.format(size + missing - 2 * KEPT_BYTES).encode()
            end = KEPT_BYTES + os.pwrite(log, note + os.pread(log, KEPT_BYTES, size - KEPT_BYTES), KEPT_BYTES)
            if os.fstat(log).st_size == size:
                break
        os.ftruncate(log, end)


def bytes_missing(log: int) -> int:
    """By how much all that follows the kept start has moved up."""
    note = _NOTE_START.match(os.pread(log, 2 * len(_NOTE), KEPT_BYTES))
    return int(note[1].replace(b",", b"")) - len(note[0]) if note else 0
