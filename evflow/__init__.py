"""An event-driven orchestrator for data pipelines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evflow.operators.bash import BashOperator
    from evflow.operators.decorators import task
    from evflow.operators.empty import EmptyOperator
    from evflow.operators.python import PythonOperator
    from evflow.sdk.context import get_current_context
    from evflow.sdk.dag import DAG, dag
    from evflow.sdk.datasets import Dataset, Files, On
    from evflow.sdk.operator import BaseOperator

__version__ = "0.1.0"

__all__ = [
    "DAG",
    "BaseOperator",
    "BashOperator",
    "Dataset",
    "EmptyOperator",
    "Files",
    "On",
    "PythonOperator",
    "dag",
    "get_current_context",
    "task",
]

# Exports are lazy so that the server and the commands never load the authoring code.
_MODULES = {
    "DAG": "sdk.dag",
    "BaseOperator": "sdk.operator",
    "BashOperator": "operators.bash",
    "Dataset": "sdk.datasets",
    "EmptyOperator": "operators.empty",
    "Files": "sdk.datasets",
    "On": "sdk.datasets",
    "PythonOperator": "operators.python",
    "dag": "sdk.dag",
    "get_current_context": "sdk.context",
    "task": "operators.decorators",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evflow' has no attribute {name!r}")
    return getattr(import_module(f"evflow.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
