"""What becomes of a mapped task whose source fails, is skipped or returns None, by trigger rule."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import AirflowSkipException
from airflow.operators.empty import EmptyOperator


@task
def source(how):
    if how == "fails":
        raise ValueError
    if how == "skips":
        raise AirflowSkipException


@task
def use(x):
    return x


with DAG("map_source_ends", start_date=datetime(2024, 1, 1), schedule=None):
    for how in ("fails", "skips", "none"):
        items = source.override(task_id=how)(how)
        for rule in ("all_success", "all_done", "none_failed", "all_failed", "one_failed"):
            use.override(task_id=f"{how}_{rule}", trigger_rule=rule).expand(x=items) >> EmptyOperator(
                task_id=f"after_{how}_{rule}"
            )
