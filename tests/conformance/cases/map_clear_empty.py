"""Clearing a map that was skipped as empty."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.empty import EmptyOperator


@task
def items(lists, ti=None):
    return lists[ti.try_number - 1]


@task
def use(x):
    return x


with DAG("map_clear_empty", start_date=datetime(2024, 1, 1), schedule=None):
    use.expand(x=items([[], [1]])) >> EmptyOperator(task_id="after")
