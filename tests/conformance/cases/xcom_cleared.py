"""A clear and a skip leave a task's earlier values until it runs again."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task


@task.short_circuit
def gate(ti=None):
    return ti.try_number == 1


@task
def value():
    return "old"


@task(trigger_rule="all_done")
def seen(ti=None):
    return ti.xcom_pull("value")


with DAG("xcom_cleared", start_date=datetime(2024, 1, 1), schedule=None):
    gate.override(ignore_downstream_trigger_rules=False)() >> value() >> seen()
