"""Branches that choose a group, a far task, or one of two parents' children."""

from datetime import datetime

from airflow import DAG
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import BranchPythonOperator
from airflow.utils.task_group import TaskGroup


def branch(name, choice):
    return BranchPythonOperator(task_id=name, python_callable=lambda: choice)


with DAG("branch_choices", start_date=datetime(2024, 1, 1), schedule=None):
    with TaskGroup("group") as group:
        EmptyOperator(task_id="a") >> EmptyOperator(task_id="b")
    branch("to_group", "group") >> [group, EmptyOperator(task_id="beside")]
    branch("to_far", "far") >> EmptyOperator(task_id="near") >> EmptyOperator(task_id="far", trigger_rule="none_failed")
    shared = EmptyOperator(task_id="shared", trigger_rule="none_failed")
    branch("to_list", ["shared"]) >> shared
    branch("to_empty", []) >> [shared, EmptyOperator(task_id="done", trigger_rule="all_done")]
