"""What it costs to start, to do nothing, and to run a command."""

import subprocess
import sys
import time
from pathlib import Path

from bench import methods
from bench.rivals import peer_rows
from bench.systems.evflow import Evflow
from bench.table import Figure, Row, latency

_IDLE_S = 20
_WATCHER = 'with dag("watcher", Files("inbox/*")):\n    task("watcher")'


def cold_start(rivals):
    """From the launch on an empty home to the first task.

    It includes migrations, and a run is asked for until that succeeds. The median of three starts.
    """

    def start(kind):
        def once():
            with kind() as system:
                return system.start()

        return methods.median_of_three(once, "s")

    figure, peers = start(Evflow), {peer.name: start(peer) for peer in rivals.peers}
    yield from peer_rows("cold start to the first task", figure, peers, DBOS=("at most", 1))


def idle(rivals):
    """Memory and processor time of the whole process tree at rest.

    Over 20 s, beginning 6 s after a task has run. Memory is PSS. evflow also watches a folder. The peers' polling is
    tuned for latency, which raises their processor time.
    """

    def usage(system):
        time.sleep(6)
        before = system.cpu_s()
        time.sleep(_IDLE_S)
        share = 100 * (system.cpu_s() - before) / _IDLE_S
        return Figure(system.memory_kb() / 1024, "MB"), Figure(share, "% of a core")

    with Evflow() as evflow:
        (evflow.folder / "inbox").mkdir()
        evflow.write("watcher", _WATCHER)
        evflow.start()
        figures = usage(evflow)
    peers = rivals.measure(usage)
    for index, (work, bound) in enumerate([("idle, memory", 80), ("idle, processor", 1)]):
        yield Row(work, figures[index], ("at most", bound))
        yield from peer_rows(work, figures[index], {name: each[index] for name, each in peers.items()})


def cli(rivals):
    """A command against a running server.

    `evflow dags list` and `evflow emit`, each 20 times in turn with `python -c pass` of the same venv; medians.
    """
    program = Path(sys.executable).with_name("evflow")
    with Evflow() as evflow:
        evflow.start()

        def timed(*command):
            began = time.perf_counter()
            subprocess.run(command, env=evflow.env, cwd=evflow.folder, stdout=subprocess.DEVNULL, check=True)
            return time.perf_counter() - began

        for words in (["dags", "list"], ["emit", "bench://sink/in"]):
            pairs = [(timed(program, *words), timed(sys.executable, "-c", "pass")) for _ in range(20)]
            command, bare = map(latency, zip(*pairs, strict=True))
            yield Row(f"`evflow {' '.join(words)}`", command, ("at most", 5), "`python -c pass`", bare)
