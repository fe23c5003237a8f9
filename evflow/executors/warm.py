"""Processes that have run an attempt, and wait for another of the same DAG file."""

import asyncio
from collections import Counter, defaultdict

from evflow.executors.process import Process

MAX_IDLE = 32
IDLE_LIFETIME_S = 300


class WarmPool:
    def __init__(self) -> None:
        self.versions: Counter[str] = Counter()  # of each file's code
        self._by_file: defaultdict[str, list[Process]] = defaultdict(list)
        self._idle: dict[Process, tuple[str, float]] = {}  # each one's file and expiry, the oldest first
        self._timer: asyncio.TimerHandle | None = None

    def has(self, file: str) -> bool:
        return bool(self._by_file.get(file))

    def take(self, file: str) -> Process | None:
        """The one that ran last, so that those beyond need expire."""
        while self.has(file):
            process = self._by_file[file].pop()
            del self._idle[process]
            if process.is_usable:
                return process
        return None

    def keep(self, file: str, version: int, process: Process) -> None:
        """`version` is the file's from before the process was asked for."""
        if version != self.versions[file]:
            return process.kill()
        loop = asyncio.get_running_loop()
        self._by_file[file].append(process)
        self._idle[process] = file, loop.time() + IDLE_LIFETIME_S
        self._timer = self._timer or loop.call_later(IDLE_LIFETIME_S, self._expire)
        if len(self._idle) > MAX_IDLE:
            self._end(next(iter(self._idle)))

    def forget(self, file: str) -> None:
        self.versions[file] += 1
        while self.has(file):
            self._end(self._by_file[file][-1])

    def _expire(self) -> None:
        loop, self._timer = asyncio.get_running_loop(), None
        for process, (_, expiry) in list(self._idle.items()):
            if expiry > loop.time():
                self._timer = loop.call_at(expiry, self._expire)
                return
            self._end(process)

    def _end(self, process: Process) -> None:
        file, _ = self._idle.pop(process)
        self._by_file[file].remove(process)
        process.kill()
