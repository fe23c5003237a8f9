"""A short circuit in a mapped group stops only its own index, and nothing outside."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.operators.empty import EmptyOperator


@task.short_circuit
def gate(x):
    return x


@task_group
def lane(x):
    gate(x) >> EmptyOperator(task_id="next") >> EmptyOperator(task_id="last", trigger_rule="all_done")


with DAG("map_group_short_circuit", start_date=datetime(2024, 1, 1), schedule=None):
    lane.expand(x=[True, False]) >> EmptyOperator(task_id="end", trigger_rule="none_failed")
