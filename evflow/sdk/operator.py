"""The base of all tasks."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, ClassVar, Literal

from evflow.core.names import did_you_mean
from evflow.core.trigger_rules import TriggerRule
from evflow.exceptions import DagError
from evflow.sdk import arguments
from evflow.sdk.context import Context
from evflow.sdk.dag import DAG, open_dag
from evflow.sdk.datasets import Dataset, Files
from evflow.sdk.wiring import Node, TaskOutput, outputs_in


def _with_default_args(init: Callable[..., None]) -> Callable[..., None]:
    """Let the DAG's default_args fill the parameters that this one __init__ names."""
    names = arguments.parameter_names(init)

    @functools.wraps(init)
    def fill_and_init(self: BaseOperator, *args: Any, **kwargs: Any) -> None:
        dag = kwargs.get("dag") or open_dag()
        defaults = dag.default_args if isinstance(dag, DAG) else {}
        init(self, *args, **{name: defaults[name] for name in names[len(args) :] if name in defaults} | kwargs)

    return fill_and_init


class _OperatorType(type):
    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        if "__init__" in namespace:
            cls.__init__ = _with_default_args(namespace["__init__"])  # type: ignore[misc]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        try:
            operator = super().__call__(*args, **kwargs)
        except TypeError:
            # A misspelt required argument shows up as a missing one, which hides the cause.
            known = argument_names(cls)
            arguments.refuse_unknown(cls.__name__, [name for name in kwargs if name not in known], known)
            raise
        # Only now has a subclass set its own fields.
        for output in outputs_in([getattr(operator, name) for name in operator._templated_fields()]):
            operator.set_upstream(output)
        return operator


def argument_names(kind: type) -> list[str]:
    inits = [vars(each)["__init__"] for each in kind.__mro__[:-1] if "__init__" in vars(each)]
    return [name for init in inits for name in arguments.parameter_names(init)]


class BaseOperator(Node, metaclass=_OperatorType):
    """One task of a DAG. A subclass implements `execute`, and names in `template_fields` what is to be rendered."""

    template_fields: ClassVar[Sequence[str]] = ()
    log = logging.getLogger("evflow.task")

    def __init__(
        self,
        task_id: str,
        *,
        dag: DAG | None = None,
        owner: str = "evflow",
        outlets: Dataset | Sequence[Dataset] | None = None,
        retries: int = 0,
        retry_delay: timedelta | float = timedelta(minutes=5),
        execution_timeout: timedelta | float | None = None,
        trigger_rule: str = "all_success",
        on_interrupt: Literal["rerun", "fail"] = "rerun",
        do_xcom_push: bool = True,
        **unknown: Any,
    ) -> None:
        if unknown:
            arguments.refuse_unknown(type(self).__name__, unknown, argument_names(type(self)))
        self.task_id = arguments.identifier("task_id", task_id)
        self.owner = str(owner)
        self.outlets = _outlets(outlets)
        self.retries = arguments.whole_number("retries", retries, 0)
        self.retry_delay = arguments.period("retry_delay", retry_delay)
        timeout = execution_timeout
        self.execution_timeout = None if timeout is None else arguments.period("execution_timeout", timeout)
        self.trigger_rule = _trigger_rule(trigger_rule)
        if on_interrupt not in ("rerun", "fail"):
            raise DagError(f'on_interrupt must be "rerun" or "fail", not {on_interrupt!r}.')
        self.on_interrupt = on_interrupt
        self.do_xcom_push = arguments.flag("do_xcom_push", do_xcom_push)
        self.upstream_task_ids: set[str] = set()
        self.downstream_task_ids: set[str] = set()

        dag = dag or open_dag()
        if not isinstance(dag, DAG):
            raise DagError(f"The task {task_id!r} belongs to no DAG. Create it inside `with DAG(...)`, or pass dag=.")
        self.dag = dag
        dag._add(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.task_id}>"

    @property
    def dag_id(self) -> str:
        return self.dag.dag_id

    @property
    def output(self) -> TaskOutput:
        return TaskOutput(self)

    def execute(self, context: Context) -> Any:
        """Do the work. What it returns is the task's result."""
        raise NotImplementedError(f"{type(self).__name__} must implement execute(self, context)")

    def _operators(self) -> list[BaseOperator]:
        return [self]

    def _templated_fields(self) -> Sequence[str]:
        # ("name") without its comma is a common slip, and can only mean one thing.
        return [self.template_fields] if isinstance(self.template_fields, str) else self.template_fields

    def _operator_name(self) -> str:
        return type(self).__name__

    def _is_empty(self) -> bool:
        return False


def _outlets(value: Any) -> list[Dataset]:
    outlets = list(value) if isinstance(value, list | tuple | set) else [] if value is None else [value]
    for outlet in outlets:
        if isinstance(outlet, Files):
            raise DagError("Files cannot be an outlet: the file that the task writes is the event.")
        if not isinstance(outlet, Dataset):
            hint = f" Write Dataset({outlet!r})." if isinstance(outlet, str) else ""
            raise DagError(f"outlets must be datasets, not {outlet!r}.{hint}")
    return outlets


def _trigger_rule(name: str) -> TriggerRule:
    try:
        return TriggerRule(str(name).lower())
    except ValueError:
        hint = did_you_mean(str(name), [rule.value for rule in TriggerRule])
        raise DagError(f"There is no trigger rule {name!r}.{hint}") from None
