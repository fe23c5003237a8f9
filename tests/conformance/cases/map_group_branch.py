"""A branch in a mapped group decides for its own index."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator


@task.branch
def pick(x):
    return "lane.odd" if x % 2 else "lane.even"


@task_group
def lane(x):
    (
        pick(x)
        >> [BashOperator(task_id=name, bash_command="true") for name in ("odd", "even")]
        >> EmptyOperator(task_id="join", trigger_rule="none_failed_min_one_success")
    )


with DAG("map_group_branch", start_date=datetime(2024, 1, 1), schedule=None):
    lane.expand(x=[1, 2]) >> EmptyOperator(task_id="end")
