"""A DAG's pending deliveries. Those that would go into one run share a lane: one for each key, or one for all."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from evflow.core.history import KeyPast
from evflow.core.instants import Instant
from evflow.core.records import Delivery, Event

NO_KEY = ""


class Pending(NamedTuple):
    delivery: Delivery
    event: Event
    names: list[str]  # all that a condition may call it: its URI, that's aliases, and the patterns that match it
    key: str
    size: int  # of its event's extra, as JSON


Queue = OrderedDict[int, Pending]  # by delivery id, in sequence
Place = tuple[Instant, int, str]  # in the line for a run: when it is due, its oldest delivery's id, and its key


def oldest(queue: Queue) -> Pending:
    return next(iter(queue.values()))


def newest(queue: Queue) -> Pending:
    return next(reversed(queue.values()))


@dataclass(eq=False, slots=True)
class Lane:
    key: str
    pending: Queue = field(default_factory=OrderedDict)
    by_name: dict[str, Queue] = field(default_factory=dict)
    past: KeyPast | None = None  # until it has been read
    past_names: frozenset[str] = frozenset()
    place: Place | None = None  # None while no amount of waiting would start a run

    def add(self, pending: Pending) -> None:
        self.pending[pending.delivery.id] = pending
        for name in pending.names:
            self.by_name.setdefault(name, OrderedDict())[pending.delivery.id] = pending

    def remove(self, pending: Pending) -> None:
        del self.pending[pending.delivery.id]
        for name in pending.names:
            del self.by_name[name][pending.delivery.id]
            if not self.by_name[name]:
                del self.by_name[name]

    def __contains__(self, name: object) -> bool:
        """Whether that input is there. For a key that has run before, its event of then still counts."""
        return name in self.by_name or name in self.past_names
