"""Trigger rules in a mapped group."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.operators.empty import EmptyOperator


@task
def work(x):
    if x == "fail":
        raise ValueError


@task_group
def lane(x):
    done = work(x)
    for rule in ("all_success", "all_done", "all_failed", "none_failed"):
        done >> EmptyOperator(task_id=rule, trigger_rule=rule)


with DAG("map_group_rules", start_date=datetime(2024, 1, 1), schedule=None):
    lane.expand(x=["ok", "fail"])
