"""The queue of work that is ready to run, most urgent first.

An item that some limit holds back is parked at that limit's gate, where it costs nothing. Opening a gate lets only its
first item back in line. Whenever such an item leaves the line, the next one follows, until one is parked there again.
"""

from collections.abc import Callable, Hashable
from heapq import heappop, heappush
from itertools import count
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
Rank = tuple[float, ...]


class Gate(NamedTuple):
    limit: Hashable
    amount: int = 1  # items that need different amounts queue apart, so that a large one blocks no small one


class ReadyQueue(Generic[Item]):
    def __init__(self) -> None:
        self._line: list[tuple[Rank, Item, Gate | None]] = []  # with the gate that it came from
        self._parked: dict[Hashable, dict[int, list[tuple[Rank, Item]]]] = {}
        self._arrivals = count()

    def add(self, item: Item, rank: Rank) -> None:
        heappush(self._line, ((*rank, next(self._arrivals)), item, None))

    def open(self, limit: Hashable) -> None:
        for amount in list(self._parked.get(limit, ())):
            self._release_first(Gate(limit, amount))

    def take(self, closed_gate: Callable[[Item], Gate | None]) -> Item | None:
        """The first item that no gate holds back."""
        while self._line:
            rank, item, origin = heappop(self._line)
            gate = closed_gate(item)
            if origin and gate != origin:
                self._release_first(origin)
            if gate is None:
                return item
            heappush(self._parked.setdefault(gate.limit, {}).setdefault(gate.amount, []), (rank, item))
        return None

    def _release_first(self, gate: Gate) -> None:
        by_amount = self._parked.get(gate.limit, {})
        if parked := by_amount.get(gate.amount):
            heappush(self._line, (*heappop(parked), gate))
            if not parked:
                del by_amount[gate.amount]
            if not by_amount:
                del self._parked[gate.limit]
