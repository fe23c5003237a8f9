"""The queue of tasks that are ready to run.

A task that some limit holds back is parked at that limit's gate, where it costs nothing. Opening a gate lets only its
first task back in line. Whenever such a task leaves the line, the next one follows, until one is parked there again.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

Item = TypeVar("Item")


class ReadyQueue(Generic[Item]):
    def __init__(self) -> None:
        self._line: list[tuple[int, Item, Hashable]] = []  # place, item, and the gate that it came from
        self._parked: defaultdict[Hashable, list[tuple[int, Item]]] = defaultdict(list)
        self._places = count()

    def add(self, item: Item) -> None:
        heappush(self._line, (next(self._places), item, None))

    def open(self, gate: Hashable) -> None:
        if parked := self._parked.get(gate):
            heappush(self._line, (*heappop(parked), gate))
            if not parked:
                del self._parked[gate]

    def take(self, closed_gate: Callable[[Item], Hashable | None]) -> Item | None:
        """The first item that no gate holds back."""
        while self._line:
            place, item, origin = heappop(self._line)
            gate = closed_gate(item)
            if gate != origin:
                self.open(origin)
            if gate is None:
                return item
            heappush(self._parked[gate], (place, item))
        return None
