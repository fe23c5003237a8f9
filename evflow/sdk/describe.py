"""A DAG as the plain spec that the server schedules by."""

import hashlib
from datetime import datetime

from evflow.core import plain
from evflow.core.instants import Instant, to_duration, to_instant
from evflow.core.names import nearest
from evflow.core.specs import DagSpec, DatasetSpec, Graph, TaskSpec, TimetableSpec
from evflow.exceptions import DagError
from evflow.sdk.dag import DAG
from evflow.sdk.datasets import On
from evflow.sdk.operator import BaseOperator, argument_names


def describe(dag: DAG, file: str, line: int) -> DagSpec:
    _check_default_args(dag)
    tasks = {task.task_id: _describe_task(task) for task in dag.tasks}
    schedule = dag._schedule
    return DagSpec(
        dag_id=dag.dag_id,
        file=file,
        line=line,
        graph=Graph(hashlib.sha256(plain.dumps(tasks).encode()).hexdigest()[:32], tasks),
        datasets=_datasets(dag),
        subscription=schedule._subscription() if isinstance(schedule, On) else None,
        timetable=schedule if isinstance(schedule, TimetableSpec) else None,
        timezone=dag._zone_name,
        start_date=_instant(dag.start_date),
        end_date=_instant(dag.end_date),
        catchup=dag.catchup,
        max_active_runs=dag.max_active_runs,
        max_active_tasks=dag.max_active_tasks,
        paused_upon_creation=dag.is_paused_upon_creation,
        description=dag.description,
        doc_md=dag.doc_md,
        tags=dag.tags,
    )


def _describe_task(task: BaseOperator) -> TaskSpec:
    return TaskSpec(
        task_id=task.task_id,
        operator=task._operator_name(),
        owner=task.owner,
        upstream=sorted(task.upstream_task_ids),
        downstream=sorted(task.downstream_task_ids),
        outlets=list(dict.fromkeys(outlet.uri for outlet in task.outlets)),
        trigger_rule=task.trigger_rule,
        retries=task.retries,
        retry_delay=to_duration(task.retry_delay),
        timeout=None if task.execution_timeout is None else to_duration(task.execution_timeout),
        on_interrupt=task.on_interrupt,
        is_empty=task._is_empty(),
    )


def _datasets(dag: DAG) -> dict[str, DatasetSpec]:
    inputs = dag._schedule._condition._datasets() if isinstance(dag._schedule, On) else ()
    specs: dict[str, DatasetSpec] = {}
    for dataset in [*inputs, *(outlet for task in dag.tasks for outlet in task.outlets)]:
        spec = dataset._spec()
        known = specs.setdefault(spec.uri, spec)
        if spec.conflicts_with(known):
            raise DagError(f"The dataset {spec.uri!r} is declared twice with different options. Declare it once.")
        if spec.extra or spec.files:
            specs[spec.uri] = spec
    return specs


def _check_default_args(dag: DAG) -> None:
    """DAGs share default_args, so a key that no task here takes is an error only if it looks like a slip."""
    known = {name for kind in {BaseOperator, *map(type, dag.tasks)} for name in argument_names(kind)}
    known |= {"start_date", "end_date"}
    for key in dag.default_args.keys() - known:
        if meant := nearest(str(key), known, likeness=0.8):
            raise DagError(f"default_args has the key {key!r}, which no task takes. Did you mean {meant!r}?")


def _instant(moment: datetime | None) -> Instant | None:
    return None if moment is None else to_instant(moment)
