"""`>>` and `<<`, and the results of tasks as things to wire and to pass on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from evflow.core.records import RETURN_VALUE
from evflow.exceptions import DagError, EvflowError

if TYPE_CHECKING:
    from evflow.sdk.context import Context
    from evflow.sdk.operator import BaseOperator

Other = TypeVar("Other", bound="Node | Sequence[Node]")


class Node:
    """Whatever can stand on either side of `>>`."""

    def _operators(self) -> list[BaseOperator]:
        raise NotImplementedError

    def set_downstream(self, other: Node | Sequence[Node]) -> None:
        _connect(self, other)

    def set_upstream(self, other: Node | Sequence[Node]) -> None:
        _connect(other, self)

    def __rshift__(self, other: Other) -> Other:
        _connect(self, other)
        return other

    def __lshift__(self, other: Other) -> Other:
        _connect(other, self)
        return other

    def __rrshift__(self, other: Sequence[Node]) -> Self:
        _connect(other, self)
        return self

    def __rlshift__(self, other: Sequence[Node]) -> Self:
        _connect(self, other)
        return self


def _operators_in(nodes: object) -> list[BaseOperator]:
    if isinstance(nodes, Node):
        return nodes._operators()
    if isinstance(nodes, list | tuple | set):
        return [operator for node in nodes for operator in _operators_in(node)]
    hint = f" Call it first: {nodes.__name__}()." if callable(nodes) and hasattr(nodes, "__name__") else ""
    raise DagError(f"Only tasks can depend on each other, not {nodes!r}.{hint}")


def _connect(before: object, after: object) -> None:
    for upstream in _operators_in(before):
        for downstream in _operators_in(after):
            if upstream.dag is not downstream.dag:
                raise DagError(f"{upstream} and {downstream} are in different DAGs. Link DAGs with a Dataset.")
            if path := _path(downstream, upstream):
                raise DagError(f"This makes a cycle: {' >> '.join([upstream.task_id, *path])}.")
            upstream.downstream_task_ids.add(downstream.task_id)
            downstream.upstream_task_ids.add(upstream.task_id)


def _path(start: BaseOperator, goal: BaseOperator) -> list[str] | None:
    if start is not goal and not goal.upstream_task_ids:
        return None
    came_from: dict[str, str | None] = {start.task_id: None}
    frontier = [start.task_id]
    while frontier and goal.task_id not in came_from:
        task_id = frontier.pop()
        reached = [each for each in start.dag.task_dict[task_id].downstream_task_ids if each not in came_from]
        came_from |= dict.fromkeys(reached, task_id)
        frontier += reached
    if goal.task_id not in came_from:
        return None
    path = [goal.task_id]
    while previous := came_from[path[-1]]:
        path.append(previous)
    return path[::-1]


class TaskOutput(Node):
    """Stands for what a task will return. Passing it to another task makes that one wait, and get the value."""

    def __init__(self, operator: BaseOperator, keys: tuple[Any, ...] = ()) -> None:
        self.operator = operator
        self._keys = keys

    def __repr__(self) -> str:
        return f"<the result of task {self.operator.task_id}>"

    def __str__(self) -> str:
        """A template, so that an f-string in a templated argument works."""
        keys = "".join(f"[{key!r}]" for key in self._keys)
        return f"{{{{ ti.xcom_pull(task_ids={self.operator.task_id!r}, key={RETURN_VALUE!r}){keys} }}}}"

    def __getitem__(self, key: str | int) -> TaskOutput:
        return TaskOutput(self.operator, (*self._keys, key))

    def __iter__(self) -> NoReturn:
        raise DagError(f"{self!r} does not exist until the task has run, so it cannot be unpacked or looped over here.")

    def _operators(self) -> list[BaseOperator]:
        return [self.operator]

    def _resolve(self, context: Context) -> Any:
        value = context["ti"].xcom_pull(self.operator.task_id)
        for key in self._keys:
            try:
                value = value[key]
            except (LookupError, TypeError):
                raise EvflowError(f"The result of task {self.operator.task_id!r} has no item {key!r}.") from None
        return value


def outputs_in(value: object) -> Iterator[TaskOutput]:
    if isinstance(value, TaskOutput):
        yield value
    elif isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            yield from outputs_in(item)
