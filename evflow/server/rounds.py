"""Telling when parsing DAG files is itself what changes the files that they read.

There is no knowing who changed a file. But a change that comes during a parse may be that parse's doing, and when that
happens several times in a row, it very likely is.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

MAX_ROUNDS = 5


class Rounds:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()  # by file: its parses in a row that a parse may have caused
        self._running: Counter[str] = Counter()
        self._suspects: set[str] = set()  # the files that were being parsed at some time since the last scan began

    @contextmanager
    def parsing(self, file: str) -> Iterator[None]:
        self._running[file] += 1
        self._suspects.add(file)
        try:
            yield
        finally:
            self._running -= Counter([file])

    def begin_scan(self) -> set[str]:
        """The files whose parses may have made the changes that the scan will find."""
        suspects, self._suspects = self._suspects, set(self._running)
        return suspects

    def longest(self, suspects: set[str]) -> int:
        return max((self._counts[file] for file in suspects | self._suspects), default=0)

    def allow(self, file: str, longest: int = MAX_ROUNDS) -> bool:
        """Count one more round, if there may be one. No row is longer than the `longest` that may have led to it."""
        count = min(self._counts[file], longest)
        self._counts[file] = min(count + 1, MAX_ROUNDS)
        return count < MAX_ROUNDS

    def count(self, file: str) -> int:
        return self._counts[file]

    def forget(self, file: str) -> None:
        del self._counts[file]
