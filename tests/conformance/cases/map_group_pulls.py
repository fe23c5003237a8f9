"""Results inside, into and out of mapped groups."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.operators.bash import BashOperator


@task
def first(x):
    return x * 10


@task
def look(value, ti=None, expanded_ti_count=None):
    pulled = ti.xcom_pull(task_ids="lane.first")
    return [value, pulled if isinstance(pulled, int) else list(pulled), expanded_ti_count]


@task
def gather(values):
    return list(values)


@task_group
def lane(x):
    value = first(x)
    look(value)
    value >> BashOperator(task_id="bash", bash_command="echo {{ ti.map_index }}")
    return value


with DAG("map_group_pulls", start_date=datetime(2024, 1, 1), schedule=None):
    values = lane.expand(x=[1, 2])
    gather(values)
