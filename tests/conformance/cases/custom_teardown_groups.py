"""Setups and teardowns in groups, with failures and skips."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.utils.task_group import TaskGroup


def bash(name, code=0):
    return BashOperator(task_id=name, bash_command=f"exit {code}") if code else EmptyOperator(task_id=name)


with DAG("custom_teardown_groups", start_date=datetime(2024, 1, 1), schedule=None):
    for name, codes in {
        "setup_fails": (1, 0, 0),
        "setup_skips": (99, 0, 0),
        "work_fails": (0, 1, 0),
        "teardown_fails": (0, 0, 1),
    }.items():
        with TaskGroup(name) as group:
            up = bash("up", codes[0])
            (
                up
                >> bash("work", codes[1])
                >> EmptyOperator(task_id="anyway", trigger_rule="all_done")
                >> bash("down", codes[2]).as_teardown(setups=up)
            )
        group >> EmptyOperator(task_id=f"after_{name}")
