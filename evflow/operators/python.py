import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

from evflow.core.names import did_you_mean
from evflow.exceptions import DagError
from evflow.sdk import arguments
from evflow.sdk.context import CONTEXT_KEYS, Context
from evflow.sdk.operator import BaseOperator

__all__ = ["PythonOperator"]


class PythonOperator(BaseOperator):
    """Calls a function, which may be `async def`. Its parameters that are named like context keys are filled in."""

    template_fields: ClassVar[Sequence[str]] = ("op_args", "op_kwargs")

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Collection[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not callable(python_callable):
            raise DagError(f"python_callable must be a function, without the call's brackets, not {python_callable!r}.")
        self.python_callable = python_callable
        self.op_args = () if op_args is None else op_args
        self.op_kwargs = {} if op_kwargs is None else op_kwargs
        self._from_context = self._context_keys_wanted()

    def execute(self, context: Context) -> Any:
        filled = {key: context[key] for key in self._from_context if key not in self.op_kwargs}
        return self.python_callable(*self.op_args, **filled, **self.op_kwargs)

    def _context_keys_wanted(self) -> Collection[str]:
        """Also checks that the call can work, so that a wrong argument is an error at load."""
        try:
            signature = inspect.signature(self.python_callable)
        except ValueError:  # some built-ins have none
            return ()
        parameters = signature.parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        # Arguments that are themselves another task's result cannot be checked until it has run.
        is_known = isinstance(self.op_args, list | tuple) and isinstance(self.op_kwargs, Mapping)
        positional = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        given = positional[: len(self.op_args)] if isinstance(self.op_args, list | tuple) else []
        bound = getattr(self.python_callable, "keywords", ())  # by functools.partial
        wanted = (CONTEXT_KEYS if takes_any else CONTEXT_KEYS & parameters.keys()) - {*given, *bound}
        if is_known:
            owner = f"The function of task {self.task_id!r}"
            if not takes_any:
                arguments.refuse_unknown(owner, self.op_kwargs.keys() - parameters.keys(), parameters)
            try:
                signature.bind(*self.op_args, **dict.fromkeys(wanted) | dict(self.op_kwargs))
            except TypeError as error:
                unfilled = [name for name in parameters if name not in wanted and f"'{name}'" in str(error)]
                hint = did_you_mean(unfilled[0], CONTEXT_KEYS) if unfilled else ""
                raise DagError(f"{owner} cannot be called like this: {error}.{hint}") from None
        return wanted
