"""Mapped tasks one at a time, with names, a pool and a timeout of their own."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.python import (
    get_current_context,
)


@task(map_index_template="{{ name }}", max_active_tis_per_dag=1, pool="map_limits")
def named(x, y):
    get_current_context()["name"] = x
    return [x, y]


@task
def sets():
    return [{"x": 1}, {"x": 2, "y": 3}]


@task
def keyed(x, y=0, task=None):
    return [x, y, task.task_id]


with DAG("map_limits", start_date=datetime(2024, 1, 1), schedule=None):
    named.partial(y="{{ ds }}").expand(x=("a", "b"))
    keyed.expand_kwargs(sets())
