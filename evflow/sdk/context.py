"""The context: what a running task knows about its run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from evflow.exceptions import EvflowError

Context = dict[str, Any]

# A function's parameters of these names are filled in when its task runs.
CONTEXT_KEYS = frozenset(
    {
        "dag",
        "dag_run",
        "data_interval_end",
        "data_interval_start",
        "ds",
        "ds_nodash",
        "events",
        "logical_date",
        "outlet_events",
        "outlets",
        "partition",
        "run_id",
        "task",
        "task_instance",
        "ti",
        "ts",
        "ts_nodash",
    }
)

_current: list[Context] = []


@contextmanager
def current(context: Context) -> Iterator[None]:
    _current.append(context)
    try:
        yield
    finally:
        _current.pop()


def get_current_context() -> Context:
    """The context of the task that is running."""
    if not _current:
        raise EvflowError("get_current_context() works only while a task runs, not while its file is imported.")
    return _current[-1]
