"""A mapped setup and teardown around work, one index of which fails."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.operators.empty import EmptyOperator


@task
def up(x):
    if x == "fail":
        raise ValueError


@task
def down(x):
    pass


@task_group
def lane(x):
    made = up(x)
    made >> EmptyOperator(task_id="work") >> down(x).as_teardown(setups=made)


with DAG("map_setup_teardown", start_date=datetime(2024, 1, 1), schedule=None):
    made = up.expand(x=["ok", "fail"])
    made >> EmptyOperator(task_id="work") >> down.expand(x=[1]).as_teardown(setups=made)
    lane.expand(x=["ok", "fail"]) >> EmptyOperator(task_id="end", trigger_rule="one_success")
