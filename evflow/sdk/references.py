"""Arguments whose values exist only once the task runs, such as the results of other tasks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

from evflow.core.records import RETURN_VALUE
from evflow.core.specs import Length
from evflow.exceptions import DagError, EvflowError
from evflow.sdk.arguments import NOT_GIVEN
from evflow.sdk.context import Context
from evflow.sdk.wiring import Node

if TYPE_CHECKING:
    from evflow.sdk.operator import BaseOperator


class Reference:
    def _resolve(self, context: Context) -> Any:
        raise NotImplementedError

    def _sources(self) -> list[BaseOperator]:
        """The tasks that must have run first."""
        return []

    def _length(self) -> Length:
        raise DagError(f"A task cannot be mapped over {self!r}. Return the items from a task, and map over that.")


def references_in(value: object) -> Iterator[Reference]:
    if isinstance(value, Reference):
        yield value
    elif isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def items_of(value: Any) -> list[Any]:
    """What mapping over the value gives."""
    return list(value.items() if isinstance(value, dict) else value or ())


class Result(Reference, Node):
    """Comes from tasks. Passing it to another task makes that one wait for them."""

    def __iter__(self) -> NoReturn:
        raise DagError(f"{self!r} does not exist until the task has run, so it cannot be unpacked or looped over here.")

    def map(self, function: Callable[[Any], Any]) -> Result:
        """Each item through a plain function, which runs in the task that takes the item."""
        if not callable(function) or hasattr(function, "expand"):
            raise DagError(f"map() takes a plain function, not {function!r}. For a task, use its expand().")
        return _Mapped(self, function)

    def zip(self, *others: Result, fillvalue: Any = NOT_GIVEN) -> Result:
        if fillvalue is NOT_GIVEN:
            return _Combined([self, *others], "min", zip)
        return _Combined([self, *others], "max", lambda *lists: itertools.zip_longest(*lists, fillvalue=fillvalue))

    def concat(self, *others: Result) -> Result:
        return _Combined([self, *others], "sum", itertools.chain)

    def _roots(self) -> list[BaseOperator]:
        return self._sources()

    def _item(self, context: Context, index: int) -> Any:
        return items_of(self._resolve(context))[index]


class TaskOutput(Result):
    """Stands for what a task will return, or push under a key."""

    def __init__(self, operator: BaseOperator, key: str = RETURN_VALUE) -> None:
        self.operator = operator
        self._keys: tuple[Any, ...] = () if key == RETURN_VALUE else (key,)

    def __repr__(self) -> str:
        return f"<the result of task {self.operator.task_id}>"

    def __str__(self) -> str:
        """A template, so that an f-string in a templated argument works."""
        return f"{{{{ ti._output_of({', '.join(map(repr, [self.operator.task_id, *self._keys]))}) }}}}"

    def __getitem__(self, key: str | int) -> TaskOutput:
        item = TaskOutput(self.operator)
        item._keys = (*self._keys, key)
        return item

    def __enter__(self) -> Any:
        return self.operator.__enter__()

    def __exit__(self, *failure: Any) -> None:
        self.operator.__exit__(*failure)

    @property
    def key(self) -> str:
        return str(self._keys[0]) if self._keys else RETURN_VALUE

    def as_setup(self) -> Self:
        self.operator.as_setup()
        return self

    def as_teardown(self, **options: Any) -> Self:
        self.operator.as_teardown(**options)
        return self

    def resolve(self, context: Context) -> Any:
        return self._resolve(context)

    def _sources(self) -> list[BaseOperator]:
        return [self.operator]

    def _length(self) -> Length:
        if self._keys:
            raise DagError(f"A task can be mapped only over all of {self!r}, not over its item {self._keys[0]!r}.")
        self.operator._is_mapped_over = True
        return {"task": [self.operator.task_id]}

    def _resolve(self, context: Context) -> Any:
        """A first key names an XCom. In evflow's own DAGs it may instead name an item of the result."""
        source, keys = self.operator, self._keys
        scope, own_scope = source._scope(), context["task"]._scope()
        index = context["ti"].map_index if scope and scope is own_scope else None

        def pull(key: str) -> Any:
            return context["ti"].xcom_pull(source.task_id, key=key, map_indexes=index, default=NOT_GIVEN)

        if keys and isinstance(keys[0], str) and (value := pull(keys[0])) is not NOT_GIVEN:
            keys = keys[1:]
        elif keys and source._dialect.is_airflow:
            if source.multiple_outputs:
                return None
            raise EvflowError(f"The task {source.task_id!r} pushed no XCom {keys[0]!r}. It may need multiple_outputs.")
        elif (value := pull(RETURN_VALUE)) is NOT_GIVEN:
            value = [] if scope and index is None and not source._dialect.is_airflow else None
        for key in keys:
            try:
                value = value[key]
            except (LookupError, TypeError):
                raise EvflowError(f"The result of task {source.task_id!r} has no item {key!r}.") from None
        return value


class _Mapped(Result):
    def __init__(self, inner: Result, function: Callable[[Any], Any]) -> None:
        self._inner, self._function = inner, function

    def _sources(self) -> list[BaseOperator]:
        return self._inner._sources()

    def _length(self) -> Length:
        return self._inner._length()

    def _resolve(self, context: Context) -> Any:
        return [self._function(item) for item in items_of(self._inner._resolve(context))]

    def _item(self, context: Context, index: int) -> Any:
        """Only this one, since the function may skip or fail the task for another."""
        return self._function(self._inner._item(context, index))


class _Combined(Result):
    def __init__(self, parts: list[Result], length_rule: str, combine: Callable[..., Any]) -> None:
        if not all(isinstance(part, Result) for part in parts):
            raise DagError("zip() and concat() take only the results of tasks.")
        self._parts, self._length_rule, self._combine = parts, length_rule, combine

    def _sources(self) -> list[BaseOperator]:
        return [source for part in self._parts for source in part._sources()]

    def _length(self) -> Length:
        return {self._length_rule: [part._length() for part in self._parts]}

    def _resolve(self, context: Context) -> Any:
        return list(self._combine(*(part._resolve(context) or () for part in self._parts)))
