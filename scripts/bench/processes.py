"""What a tree of processes uses, read from /proc, and how it is ended."""

import os
import signal
from contextlib import suppress
from pathlib import Path

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


def _read(path):
    try:
        return Path(path).read_text()
    except OSError:  # the process has ended
        return ""


def tree(roots):
    found = list(roots)
    for pid in found:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                found += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return found


def cpu_s(roots):
    """With that of the children which they have waited for."""
    return sum(sum(_times_s(pid)) for pid in tree(roots))


def own_cpu_s(pid):
    return sum(_times_s(pid)[:2])


def _times_s(pid):
    return [int(ticks) / _TICKS_PER_S for ticks in _read(f"/proc/{pid}/stat").rpartition(")")[2].split()[11:15]]


def memory_kb(roots):
    """PSS, in which a shared page counts once."""
    lines = (line for pid in tree(roots) for line in _read(f"/proc/{pid}/smaps_rollup").splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def kill(process):
    """Ends a Popen and all below it. They are stopped first, so that none can start another meanwhile."""
    stopped = set()
    while process.poll() is None and (running := set(tree([process.pid])) - stopped):
        _signal(running, signal.SIGSTOP)
        stopped |= running
    _signal(stopped, signal.SIGKILL)
    process.wait()


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
