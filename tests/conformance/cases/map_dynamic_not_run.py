"""A task mapped over a result that exists, but held back by another upstream task."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.python import ShortCircuitOperator


@task
def items():
    return [1, 2]


@task
def use(x):
    return x


with DAG("map_dynamic_not_run", start_date=datetime(2024, 1, 1), schedule=None):
    made = items()
    made >> BashOperator(task_id="fails", bash_command="exit 1") >> use.override(task_id="cut_off").expand(x=made)
    made >> BashOperator(task_id="skips", bash_command="exit 99") >> use.override(task_id="skipped").expand(x=made)
    (
        made
        >> ShortCircuitOperator(task_id="stop", python_callable=lambda: False)
        >> use.override(task_id="stopped").expand(x=made)
    )
