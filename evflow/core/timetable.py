"""What the core needs from a time schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from evflow.core.instants import Instant, Interval
from evflow.core.specs import DagSpec


@dataclass(frozen=True)
class Tick:
    interval: Interval  # its run's logical date is the start
    due: Instant


class Timetable(Protocol):
    def next_interval(self, last: Interval | None, now: Instant) -> Interval | None:
        """The data interval of the tick after `last`. Its run is dated at its start and due at its end."""

    def manual_interval(self, logical_date: Instant) -> Interval:
        """The data interval of a run that is triggered by hand."""


# Takes the spec, and the time from which the schedule counts if the spec has no start date.
TimetableFactory = Callable[[DagSpec, Instant], Timetable]
