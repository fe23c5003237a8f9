"""Clearing a task also clears its setup and teardown; a failed teardown may fail the run."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import setup, teardown
from airflow.operators.empty import EmptyOperator


@setup
def create():
    return "id"


@teardown(on_failure_fail_dagrun=True)
def destroy(name, ti=None):
    if ti.try_number == 1:
        raise ValueError
    return name


with DAG("custom_teardown_clear", start_date=datetime(2024, 1, 1), schedule=None), destroy(create()):
    EmptyOperator(task_id="work") >> EmptyOperator(task_id="more")
