"""Mapped groups over nothing, and over sources that fail or are skipped."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.exceptions import AirflowSkipException
from airflow.operators.bash import BashOperator


@task
def source(how):
    if how == "fails":
        raise ValueError
    if how == "skips":
        raise AirflowSkipException
    return []


@task
def use(x):
    return x


@task_group
def lane(x):
    use(x) >> BashOperator(task_id="tidy", bash_command="true", trigger_rule="all_done")


with DAG("map_group_source_ends", start_date=datetime(2024, 1, 1), schedule=None):
    for how in ("fails", "skips", "empty"):
        lane.override(group_id=f"over_{how}").expand(x=source.override(task_id=how)(how))
