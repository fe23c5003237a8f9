"""`@task`: functions as tasks."""

import functools
from collections.abc import Callable
from itertools import count
from typing import Any, overload

from evflow.exceptions import DagError
from evflow.operators.python import PythonOperator
from evflow.sdk import arguments
from evflow.sdk.dag import open_dag
from evflow.sdk.operator import argument_names
from evflow.sdk.wiring import TaskOutput

__all__ = ["task"]


class _FunctionOperator(PythonOperator):
    def _operator_name(self) -> str:
        return "@task"


_OPTIONS = set(argument_names(_FunctionOperator)) - {"python_callable", "op_args", "op_kwargs"}


class TaskFactory:
    """A decorated function. Calling it in a DAG adds a task; `function` is the plain one, for unit tests."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        if not callable(function):
            raise DagError(f"@task takes only keyword arguments, as in @task(task_id={function!r}).")
        arguments.refuse_unknown("@task", options.keys() - _OPTIONS, _OPTIONS)
        functools.update_wrapper(self, function)
        self.function = function
        self._options = options

    def __repr__(self) -> str:
        return f"<@task {self.function.__name__}>"

    def __call__(self, *args: Any, **kwargs: Any) -> TaskOutput:
        options = self._options | {"task_id": self._free_id()}
        return _FunctionOperator(python_callable=self.function, op_args=args, op_kwargs=kwargs, **options).output

    def override(self, **options: Any) -> "TaskFactory":
        """The same function with other options, such as its task_id."""
        return TaskFactory(self.function, self._options | options)

    def _free_id(self) -> str:
        """Further calls of one function are numbered: load, load__1, load__2."""
        name: str = self._options.get("task_id") or self.function.__name__
        dag = self._options.get("dag") or open_dag()
        if dag is None or name not in dag.task_dict:
            return name
        earlier = getattr(dag.task_dict[name], "python_callable", None)
        if getattr(earlier, "__code__", earlier) != getattr(self.function, "__code__", self.function):
            return name  # another task has the id, which the DAG refuses
        return next(numbered for number in count(1) if (numbered := f"{name}__{number}") not in dag.task_dict)


@overload
def task(function: Callable[..., Any], /, **options: Any) -> TaskFactory: ...
@overload
def task(**options: Any) -> Callable[[Callable[..., Any]], TaskFactory]: ...
def task(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function into a task. The options are those of BaseOperator."""
    return functools.partial(TaskFactory, options=options) if function is None else TaskFactory(function, options)
