"""A task's `executor`, `queue` and `executor_config` as plain data."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from evflow.core.names import ON_THE_SERVER, clean_label
from evflow.core.plain import Json
from evflow.core.specs import Placement
from evflow.exceptions import DagError
from evflow.protocol.documents import MAX_DEPTH, check_document
from evflow.protocol.executors import executor_name
from evflow.sdk import registry
from evflow.sdk.operator import BaseOperator


def placement_of(task: BaseOperator) -> Placement | None:
    """Only where the file is parsed: a remote worker need not have the package that adds an executor."""
    try:
        executor = executor_name(clean_label("executor", task.executor)) if task.executor else None
        queue = clean_label("queue", task.queue) if task.queue else "default"
        placement = Placement(executor, None if queue == "default" else queue, _config(task))
    except ValueError as error:
        raise DagError(f"task {task.task_id!r}: {str(error).rstrip('.')}.".replace("?.", "?")) from None
    if getattr(task, "operator_class", type(task))._stays_on_server():
        if executor and executor not in ON_THE_SERVER:
            registry.no_effect("executor on a built-in sensor", "the server waits for it", registry.dags[task.dag])
        return Placement("local")
    return None if placement == Placement() else placement


def _config(task: BaseOperator) -> dict[str, Json]:
    config: dict[str, Json] = _as_json(task.executor_config or {})
    try:
        check_document("executor_config", config)
    except ValueError as error:
        if not task._dialect.is_airflow:
            raise
        registry.no_effect(f"executor_config of {task.task_id!r}", str(error), registry.dags[task.dag])
        return {}
    return config


def _as_json(value: Any, depth: int = 0) -> Json:
    """Objects of the Kubernetes client, which Airflow's DAGs give as `pod_override`, become what its API takes."""
    if names := getattr(type(value), "attribute_map", None):
        value = {theirs: member for ours, theirs in names.items() if (member := getattr(value, ours)) is not None}
    if depth > MAX_DEPTH:
        return value
    if isinstance(value, Mapping):
        return {key: _as_json(member, depth + 1) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, depth + 1) for item in value]
    return value.isoformat() if isinstance(value, date) else value
