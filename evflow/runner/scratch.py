"""A runner's temporary folder, which is locked for as long as the runner lives."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evflow.exceptions import EvflowError
from evflow.protocol.roster import end_survivors

ROSTER = "workers"

_PREFIX = f"evflow-runner-{os.getuid()}-"
_YOUNG_S = 5  # such a folder may not have been locked yet


@contextmanager
def folder() -> Iterator[Path]:
    path = Path(tempfile.mkdtemp(prefix=_PREFIX))
    fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)  # until this process ends
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def sweep() -> None:
    """Removes what runners have left that were killed, and ends any of their tasks that survived them."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError, EvflowError):
            lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if (status := os.fstat(lock)).st_uid == os.getuid() and status.st_mtime < time.time() - _YOUNG_S:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    end_survivors(path / ROSTER)
                    shutil.rmtree(path)
            finally:
                os.close(lock)
