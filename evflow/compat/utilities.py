"""Airflow's small functions that evflow itself has no use for."""

from datetime import UTC, datetime, timedelta
from typing import TypeVar

Function = TypeVar("Function")


def days_ago(n: int, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0) -> datetime:
    return datetime.now(UTC).replace(hour=hour, minute=minute, second=second, microsecond=microsecond) - timedelta(n)


def apply_defaults(init: Function) -> Function:
    """Every operator gets its default_args without asking."""
    return init
