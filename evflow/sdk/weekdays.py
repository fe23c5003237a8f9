"""Days of the week as authors name them."""

from enum import IntEnum
from typing import Any

from evflow.core.names import did_you_mean
from evflow.exceptions import DagError
from evflow.sdk import arguments

WeekDay = IntEnum("WeekDay", "MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY")


def read_weekdays(days: Any) -> set[WeekDay]:
    found = set()
    for day in arguments.as_list(list(days) if isinstance(days, dict) else days):
        name = day.name if isinstance(day, WeekDay) else str(day).strip().upper()
        if name not in WeekDay.__members__:
            hint = did_you_mean(name, map(str.title, WeekDay.__members__), 0.4)
            raise DagError(f"{day!r} is no day of the week.{hint}")
        found.add(WeekDay[name])
    return found
