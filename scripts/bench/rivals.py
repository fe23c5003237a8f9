"""What evflow is set against: the floor, and the peers that were asked for."""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from bench.table import Figure, Row, number

_FLOOR_RUNS = 3
_FLOOR = Path(__file__).with_name("floor.py")


class Rivals:
    def __init__(self, peers):
        self.peers = peers
        self._floor = defaultdict(list)

    def floor(self, name, unit):
        """The median of a few runs of floor.py."""
        while len(self._floor[name]) < _FLOOR_RUNS:
            part = name.partition("_")[0]
            for key, value in json.loads(subprocess.check_output([sys.executable, "-P", _FLOOR, part])).items():
                self._floor[key].append(value)
        return Figure(statistics.median(self._floor[name]), unit)

    def measure(self, method):
        """What `method` finds on each peer, by its name."""
        figures = {}
        for peer in self.peers:
            with peer() as system:
                system.start()
                figures[peer.name] = method(system)
        return figures

    def descriptions(self):
        if commits := self._floor["commit_ms"]:
            yield f"A durable commit takes {number(statistics.median(commits))} ms."
        for peer in self.peers:
            yield f"{peer.name} {peer.version()}: {peer.settings}."


def peer_rows(work, figure, peers, **targets):
    """One row for each peer that was run, or that a target names."""
    for name in targets | peers:
        yield Row(work, figure, targets.get(name), name, peers.get(name))
