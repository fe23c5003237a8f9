"""A mapped group that a branch passes over, and nested groups in a mapped one."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import BranchPythonOperator
from airflow.utils.task_group import TaskGroup


@task
def use(x):
    return x


@task
def items():
    return [1, 2]


@task_group
def lane(x):
    use(x) >> EmptyOperator(task_id="last")


@task_group
def nested(x):
    with TaskGroup("inner"):
        use(x) >> EmptyOperator(task_id="last")


with DAG("map_group_after_branch", start_date=datetime(2024, 1, 1), schedule=None):
    made = items()
    pick = BranchPythonOperator(task_id="pick", python_callable=lambda: None)
    made >> pick >> lane.override(group_id="dynamic").expand(x=made)
    nested.expand(x=made)
