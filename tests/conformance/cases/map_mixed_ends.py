"""Trigger rules and results after a mapped task whose indexes end differently."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import AirflowSkipException
from airflow.operators.empty import EmptyOperator


@task
def work(x):
    if x == "fail":
        raise ValueError
    if x == "skip":
        raise AirflowSkipException
    return None if x == "none" else x


@task(trigger_rule="all_done")
def gather(values):
    return list(values)


@task(trigger_rule="all_done")
def again(x):
    return x


@task(trigger_rule="all_done")
def pulled(ti=None):
    return [
        ti.xcom_pull("work", map_indexes=0),
        ti.xcom_pull("work", map_indexes=1, default="d"),
        list(ti.xcom_pull("work", map_indexes=[4, 0, 1])),
    ]


with DAG("map_mixed_ends", start_date=datetime(2024, 1, 1), schedule=None):
    results = work.expand(x=["a", "fail", "skip", "none", "b"])
    gather(results)
    again.expand(x=results)
    results >> pulled()
    for rule in ("one_success", "one_failed", "none_failed", "none_skipped", "all_failed"):
        results >> EmptyOperator(task_id=rule, trigger_rule=rule)
