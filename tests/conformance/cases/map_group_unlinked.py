"""Tasks of a mapped group that do not take its argument, and the edges that this gives."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.operators.empty import EmptyOperator


@task
def items():
    return [1, 2]


@task
def use(x):
    return x


@task_group
def lane(x):
    EmptyOperator(task_id="first") >> use(x) >> EmptyOperator(task_id="last")


with DAG("map_group_unlinked", start_date=datetime(2024, 1, 1), schedule=None):
    lane.expand(x=items())
