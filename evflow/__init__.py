"""An event-driven orchestrator for data pipelines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evflow.operators.bash import BashOperator
    from evflow.operators.decorators import setup, task, teardown
    from evflow.operators.empty import EmptyOperator
    from evflow.operators.python import BranchPythonOperator, PythonOperator, ShortCircuitOperator
    from evflow.sdk.connections import Connection
    from evflow.sdk.context import get_current_context
    from evflow.sdk.dag import DAG, dag
    from evflow.sdk.datasets import Dataset, DatasetAlias, DatasetPattern
    from evflow.sdk.events import Metadata
    from evflow.sdk.files import Files
    from evflow.sdk.groups import TaskGroup, task_group
    from evflow.sdk.on import On
    from evflow.sdk.operator import BaseOperator
    from evflow.sdk.params import Param
    from evflow.sdk.templates import literal
    from evflow.sdk.timetables import (
        CronDataIntervalTimetable,
        CronTriggerTimetable,
        DagRunInfo,
        DataInterval,
        DatasetOrTimeSchedule,
        DeltaDataIntervalTimetable,
        DeltaTriggerTimetable,
        EventsTimetable,
        TimeRestriction,
        Timetable,
    )
    from evflow.sdk.variables import Variable
    from evflow.sdk.wiring import Label, chain, chain_linear, cross_downstream

__version__ = "0.1.0"

__all__ = [
    "DAG",
    "BaseOperator",
    "BashOperator",
    "BranchPythonOperator",
    "Connection",
    "CronDataIntervalTimetable",
    "CronTriggerTimetable",
    "DagRunInfo",
    "DataInterval",
    "Dataset",
    "DatasetAlias",
    "DatasetOrTimeSchedule",
    "DatasetPattern",
    "DeltaDataIntervalTimetable",
    "DeltaTriggerTimetable",
    "EmptyOperator",
    "EventsTimetable",
    "Files",
    "Label",
    "Metadata",
    "On",
    "Param",
    "PythonOperator",
    "ShortCircuitOperator",
    "TaskGroup",
    "TimeRestriction",
    "Timetable",
    "Variable",
    "chain",
    "chain_linear",
    "cross_downstream",
    "dag",
    "get_current_context",
    "literal",
    "setup",
    "task",
    "task_group",
    "teardown",
]

# Exports are lazy so that the server and the commands never load the authoring code.
_EXPORTS = {
    "operators.bash": "BashOperator",
    "operators.decorators": "setup task teardown",
    "operators.empty": "EmptyOperator",
    "operators.python": "BranchPythonOperator PythonOperator ShortCircuitOperator",
    "sdk.connections": "Connection",
    "sdk.context": "get_current_context",
    "sdk.dag": "DAG dag",
    "sdk.datasets": "Dataset DatasetAlias DatasetPattern",
    "sdk.files": "Files",
    "sdk.on": "On",
    "sdk.events": "Metadata",
    "sdk.groups": "TaskGroup task_group",
    "sdk.operator": "BaseOperator",
    "sdk.params": "Param",
    "sdk.templates": "literal",
    "sdk.timetables": "CronDataIntervalTimetable CronTriggerTimetable DagRunInfo DataInterval "
    "DatasetOrTimeSchedule DeltaDataIntervalTimetable DeltaTriggerTimetable EventsTimetable TimeRestriction Timetable",
    "sdk.variables": "Variable",
    "sdk.wiring": "Label chain chain_linear cross_downstream",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evflow' has no attribute {name!r}")
    return getattr(import_module(f"evflow.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
