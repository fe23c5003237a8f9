"""The DAG, and the decorator that makes one from a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Any, Self

from evflow.core.names import did_you_mean
from evflow.exceptions import DagError
from evflow.sdk import arguments, registry
from evflow.sdk.schedules import Schedule, read_date, read_schedule, read_zone, zone_name

if TYPE_CHECKING:
    from evflow.sdk.operator import BaseOperator

_open_dags: list[DAG] = []


def open_dag() -> DAG | None:
    """The DAG whose `with` block or `@dag` function is running."""
    return _open_dags[-1] if _open_dags else None


class DAG:
    """A graph of tasks, and when to run it."""

    def __init__(
        self,
        dag_id: str,
        description: str | None = None,
        schedule: Schedule = None,
        *,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        timezone: str | tzinfo | None = None,
        catchup: bool = True,
        max_active_runs: int = 16,
        max_active_tasks: int = 16,
        default_args: Mapping[str, Any] | None = None,
        is_paused_upon_creation: bool | None = None,
        doc_md: str | None = None,
        tags: Iterable[str] | None = None,
        **unknown: Any,
    ) -> None:
        arguments.refuse_unknown("DAG", unknown, arguments.parameter_names(DAG.__init__) if unknown else ())
        self.dag_id = arguments.identifier("dag_id", dag_id)
        self.default_args = dict(default_args or {})
        self.schedule = schedule
        self._schedule = read_schedule(schedule)

        zone = None if timezone is None else read_zone(timezone)
        self.start_date = read_date("start_date", start_date or self.default_args.get("start_date"), zone)
        self.timezone = zone or (self.start_date and self.start_date.tzinfo) or UTC
        self._zone_name = zone_name(self.timezone)
        self.end_date = read_date("end_date", end_date or self.default_args.get("end_date"), self.timezone)
        if self.start_date and self.end_date and self.end_date < self.start_date:
            raise DagError(f"end_date ({self.end_date}) is before start_date ({self.start_date}).")

        self.catchup = arguments.flag("catchup", catchup)
        self.max_active_runs = arguments.whole_number("max_active_runs", max_active_runs, 1)
        self.max_active_tasks = arguments.whole_number("max_active_tasks", max_active_tasks, 1)
        paused = is_paused_upon_creation
        self.is_paused_upon_creation = None if paused is None else arguments.flag("is_paused_upon_creation", paused)
        self.description = arguments.text("description", description)
        self.doc_md = arguments.text("doc_md", doc_md)
        self.tags = [tags] if isinstance(tags, str) else [str(tag) for tag in tags or ()]
        self.task_dict: dict[str, BaseOperator] = {}
        registry.note_dag(self)

    def __repr__(self) -> str:
        return f"<DAG {self.dag_id}>"

    def __enter__(self) -> Self:
        _open_dags.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open_dags.pop()

    @property
    def tasks(self) -> list[BaseOperator]:
        return list(self.task_dict.values())

    @property
    def task_ids(self) -> list[str]:
        return list(self.task_dict)

    def get_task(self, task_id: str) -> BaseOperator:
        if task_id not in self.task_dict:
            raise DagError(f"The DAG {self.dag_id!r} has no task {task_id!r}.{did_you_mean(task_id, self.task_dict)}")
        return self.task_dict[task_id]

    def _add(self, task: BaseOperator) -> None:
        if task.task_id in self.task_dict:
            raise DagError(f"The DAG {self.dag_id!r} already has a task {task.task_id!r}. Give each its own task_id.")
        self.task_dict[task.task_id] = task


def dag(dag_id: str | Callable[..., Any] | None = None, **options: Any) -> Any:
    """Make a function into a factory: calling it defines a DAG with the tasks that its body creates."""

    def decorate(function: Callable[..., Any]) -> Callable[..., DAG]:
        name = dag_id if isinstance(dag_id, str) else function.__name__

        @functools.wraps(function)
        def define(*args: Any, **kwargs: Any) -> DAG:
            registry.note_called(function)
            with registry.declared_at(function):
                defined = DAG(name, **{"doc_md": inspect.getdoc(function), **options})
            with defined:
                function(*args, **kwargs)
            return defined

        registry.note_factory(function)
        return define

    return decorate(dag_id) if callable(dag_id) else decorate
