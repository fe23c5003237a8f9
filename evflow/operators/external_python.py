import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from evflow.exceptions import DagError, EvflowError
from evflow.operators._interpreter import InterpreterOperator
from evflow.operators.python import BranchPythonOperator
from evflow.sdk import registry

__all__ = ["BranchExternalPythonOperator", "ExternalPythonOperator"]


class ExternalPythonOperator(InterpreterOperator):
    """Calls a function in a Python that is already installed. `python` is its path, or a name on the PATH."""

    template_fields: Sequence[str] = (*InterpreterOperator.template_fields, "python")

    def __init__(self, *, python: str | os.PathLike[str], expect_pendulum: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not python:
            raise DagError('python must name an interpreter, such as "/opt/tools/bin/python".')
        if expect_pendulum:
            registry.no_effect("expect_pendulum", "dates are pendulum's if the other Python has it, and plain if not")
        self.python = python

    def _python(self) -> AbstractContextManager[str]:
        if not (found := shutil.which(os.path.expanduser(self.python))):
            raise EvflowError(
                f"There is no program {str(self.python)!r}. Give the path of a Python, not of its folder."
            )
        return nullcontext(found)


class BranchExternalPythonOperator(ExternalPythonOperator, BranchPythonOperator):
    """The function chooses the tasks to follow, as in BranchPythonOperator."""
