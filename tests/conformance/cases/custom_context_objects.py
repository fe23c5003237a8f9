"""Attributes of ti, task, dag and dag_run that tasks commonly read."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.utils.task_group import TaskGroup

EXPRESSIONS = """
ti.state ti.pool ti.pool_slots ti.queue ti.priority_weight ti.operator_name ti.max_tries ti.task_display_name ti.key[:]
ti.key.task_id ti.is_eligible_to_retry() ti.previous_ti ti.get_previous_execution_date() ti.get_previous_start_date()
bool(ti.pid) bool(ti.queued_dttm) ti.end_date task.start_date task.end_date task.label task.node_id
task.task_group.group_id task.trigger_rule task.retry_delay task.operator_name task.roots[0].task_id dag.task_ids
dag.owner dag.schedule_interval dag.timezone.name dag.tags dag.catchup dag.safe_dag_id dag.is_subdag dag.concurrency
dag.timetable.summary dag.leaves[0].task_id dag.task_count dag.get_latest_execution_date()
dag.topological_sort()[0].task_id dag.get_dagrun(run_id=run_id).run_id dag_run.run_type dag_run.state
dag_run.is_backfill dag_run.conf str(dag) params.dump() templates_dict
"""


@task(retries=2)
def look(**context):
    seen = {}
    for expression in EXPRESSIONS.split():
        try:
            seen[expression] = str(eval(expression, dict(context)))
        except Exception as error:
            seen[expression] = type(error).__name__
    return seen


with (
    DAG("custom_context_objects", start_date=datetime(2024, 1, 1), schedule=None, tags=["t"], params={"a": 1}),
    TaskGroup("g", prefix_group_id=False),
):
    look()
