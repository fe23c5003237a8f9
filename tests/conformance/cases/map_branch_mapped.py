"""Mapped branches and short circuits, which skip only the same index of the tasks that follow."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator


@task.short_circuit
def gate(x):
    return x


@task.branch
def pick(x):
    return x


with DAG("map_branch_mapped", start_date=datetime(2024, 1, 1), schedule=None):
    gate.expand(x=[True, False]) >> [
        EmptyOperator(task_id="after_gate"),
        BashOperator.partial(task_id="paired").expand(bash_command=["true", "true"]),
    ]
    pick.expand(x=["a", "b"]) >> [EmptyOperator(task_id=name) for name in "abc"]
