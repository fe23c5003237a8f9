"""What a reducer receives from a mapped task with no results, or with one."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import AirflowSkipException


@task
def work(x):
    if x == "skip":
        raise AirflowSkipException
    return x


@task(trigger_rule="none_failed")
def gather(values, source, ti=None):
    pulled = ti.xcom_pull(task_ids=source)
    return [None if each is None else list(each) for each in (values, pulled)]


with DAG("map_reduce_nothing", start_date=datetime(2024, 1, 1), schedule=None):
    for name, items in {"empty": [], "skipped": ["skip"], "one": ["a"]}.items():
        gather.override(task_id=f"of_{name}")(work.override(task_id=name).expand(x=items), name)
