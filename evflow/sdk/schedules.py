"""Reading `schedule=`, and the dates and the time zone that go with it."""

from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from evflow.core.instants import SECOND
from evflow.core.names import did_you_mean
from evflow.core.specs import TimetableSpec
from evflow.exceptions import DagError
from evflow.sdk import arguments
from evflow.sdk.datasets import Condition, Files, On
from evflow.timetables.cron import check_cron

Schedule = str | timedelta | Condition | list[Condition] | On | None


def read_schedule(schedule: Any) -> TimetableSpec | On | None:
    if isinstance(schedule, list | tuple) and len(schedule) == 1 and isinstance(schedule[0], Condition):
        (schedule,) = schedule
    if schedule is None or isinstance(schedule, On):
        return schedule
    if isinstance(schedule, Files):
        return On(schedule, batch=1)
    if isinstance(schedule, Condition | list | tuple):
        return On(schedule) if schedule else None  # type: ignore[arg-type]
    if isinstance(schedule, timedelta):
        if (delta := arguments.duration("schedule", schedule)) < SECOND // 1000:
            raise DagError(f"A schedule's period must be at least a millisecond, not {schedule!r}.")
        return TimetableSpec("delta", delta=delta)
    if not isinstance(schedule, str):
        raise DagError(f"schedule must be a cron string, a timedelta, datasets, On(...) or None, not {schedule!r}.")
    if schedule.strip().lower() == "@once":
        return TimetableSpec("once")
    if "://" in schedule:
        raise DagError(f"To schedule on a dataset, write Dataset({schedule!r}).")
    try:
        return TimetableSpec("cron", cron=check_cron(schedule))
    except ValueError as error:
        raise DagError(f"Bad schedule {schedule!r}: {error}") from None


def read_zone(zone: object) -> tzinfo:
    if isinstance(zone, tzinfo):
        return zone
    try:
        return ZoneInfo(str(zone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DagError(f"There is no time zone {zone!r}.{did_you_mean(str(zone), available_timezones())}") from None


def zone_name(zone: tzinfo) -> str:
    """Its name in the time zone database, or else its fixed offset."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is None:
        raise DagError(f'The time zone {zone!r} has no name. Use one like zoneinfo.ZoneInfo("Europe/Berlin").')
    return datetime(2000, 1, 1, tzinfo=zone).strftime("%z") if offset else "UTC"


def read_date(what: str, value: object, zone: tzinfo | None) -> datetime | None:
    """A date with no zone of its own is in `zone`, or else in UTC."""
    if value is None:
        return None
    if not isinstance(value, date):
        raise DagError(f"{what} must be a datetime, such as datetime(2026, 1, 31), not {value!r}.")
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    return moment if moment.tzinfo else moment.replace(tzinfo=zone or UTC)
