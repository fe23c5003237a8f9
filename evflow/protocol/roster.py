"""The list of live worker processes, by which they are ended when the server dies.

Each worker leads a process group and writes a file named after it as soon as it is forked, before it is given any
work. The files need no fsync: whatever loses them also ends the workers.
"""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evflow.exceptions import EvflowError

_PROC = Path("/proc")
_PATIENCE_S = 10


class _Process(NamedTuple):
    pid: int
    group: int
    session: int
    start: int  # in clock ticks since boot
    is_dead: bool


def kill_group(group: int, number: int = signal.SIGKILL) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


class Roster:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._boot = "unknown"
        with suppress(OSError):
            self._boot = (_PROC / "sys/kernel/random/boot_id").read_text().strip()

    def enrol(self) -> None:
        """Make the calling process a group of its own. Until it is listed, it ends with its parent's group."""
        pid = os.getpid()
        process = _read_process(pid)
        entry = os.open(f"{self._folder}/{pid}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        # A full disk must not stop work that would make room; the name alone serves the helper.
        with suppress(OSError):
            os.write(entry, f"{self._boot} {os.getsid(0)} {process.start if process else 0}".encode())
        os.close(entry)
        os.setpgid(0, 0)

    def end(self, group: int) -> None:
        kill_group(group)
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{group}")

    def end_own_session(self) -> None:
        """For the helper, which all workers descend from. It repeats because one of them may be forking."""
        session = os.getsid(0)

        def is_ours(group: int) -> bool:
            try:
                return os.getsid(group) == session
            except ProcessLookupError:
                return True

        while groups := list(filter(is_ours, self._groups())):
            for group in groups:
                self.end(group)

    def end_survivors(self) -> int:
        """For a starting server: end the groups that outlived both the last one and its helper, and count them."""
        entries = {group: self._entry(group) for group in self._groups()}
        ended: set[int] = set()
        give_up = time.monotonic() + _PATIENCE_S
        while entries and (alive := self._still_alive(entries)):
            if time.monotonic() > give_up:
                raise EvflowError(f"Tasks of the last server cannot be ended (process groups {alive}). End them first.")
            ended |= alive
            for group in alive:
                kill_group(group)
            time.sleep(0.01)
        for group in entries:
            Path(self._folder, str(group)).unlink(missing_ok=True)
        return len(ended)

    def _still_alive(self, entries: dict[int, list[str]]) -> set[int]:
        """Process ids are reused, so a group counts only if its boot, session and leader's start time all match."""
        processes = [each for path in _PROC.glob("[0-9]*") if (each := _read_process(int(path.name)))]
        starts = {process.pid: str(process.start) for process in processes}
        return {
            process.group
            for process in processes
            if not process.is_dead
            and (entry := entries.get(process.group))
            and entry == [self._boot, str(process.session), starts.get(process.group, entry[-1])]
        }

    def _groups(self) -> list[int]:
        with suppress(FileNotFoundError):
            return [int(name) for name in os.listdir(self._folder) if name.isdecimal()]
        return []

    def _entry(self, group: int) -> list[str]:
        with suppress(FileNotFoundError):
            return Path(self._folder, str(group)).read_text().split()
        return []


def _read_process(pid: int) -> _Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            fields = stat.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return _Process(pid, int(fields[2]), int(fields[3]), int(fields[19]), fields[0] == b"Z")
