"""Timetables whose runs each cover the data interval from one tick to the next."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo

from evflow.core.instants import Duration, Instant, Interval
from evflow.core.specs import DagSpec
from evflow.core.timetable import Timetable
from evflow.timetables.cron import Cron


@dataclass(frozen=True)
class Every:
    """Ticks a fixed time apart. They count from wherever they start, so any instant is on one."""

    period: Duration

    def after(self, instant: Instant) -> Instant:
        return instant + self.period

    def before(self, instant: Instant) -> Instant:
        return instant - self.period

    def at_or_after(self, instant: Instant) -> Instant:
        return instant

    def at_or_before(self, instant: Instant) -> Instant:
        return instant

    def latest_start(self, now: Instant) -> Instant:
        return now - now % self.period - self.period


@dataclass(frozen=True)
class Periodic:
    ticks: Cron | Every
    first_start: Instant
    last_start: Instant | None
    catchup: bool

    def next_interval(self, last: Interval | None, now: Instant) -> Interval | None:
        start = self.first_start
        if last:
            start = max(start, self.ticks.at_or_before(last.end))
        if not self.catchup:
            start = max(start, self.ticks.latest_start(now))
        if self.last_start is not None and start > self.last_start:
            return None
        return Interval(start, self.ticks.after(start))

    def manual_interval(self, logical_date: Instant) -> Interval:
        end = self.ticks.at_or_before(logical_date)
        return Interval(self.ticks.before(end), end)


@dataclass(frozen=True)
class Once:
    at: Instant
    last_start: Instant | None

    def next_interval(self, last: Interval | None, now: Instant) -> Interval | None:
        too_late = self.last_start is not None and self.at > self.last_start
        return None if last or too_late else Interval(self.at, self.at)

    def manual_interval(self, logical_date: Instant) -> Interval:
        return Interval(logical_date, logical_date)


def zone_named(name: str) -> tzinfo:
    fixed = datetime.strptime(name, "%z").tzinfo if name.startswith(("+", "-")) else None
    return fixed or ZoneInfo(name)


def timetable_for(spec: DagSpec, since: Instant) -> Timetable:
    """With no start date, the first run is due at the first tick after `since`."""
    schedule, start = spec.timetable, spec.start_date
    assert schedule is not None
    if schedule.kind == "once":
        return Once(since if start is None else start, spec.end_date)
    ticks = Cron(schedule.cron, zone_named(spec.timezone)) if schedule.kind == "cron" else Every(schedule.delta)
    first_start = ticks.at_or_before(since) if start is None else ticks.at_or_after(start)
    return Periodic(ticks, first_start, spec.end_date, spec.catchup)
