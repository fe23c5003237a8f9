"""xcom_pull with lists, defaults, no key, earlier runs and other DAGs."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.empty import EmptyOperator


@task
def push(ti=None, ds=None):
    ti.xcom_push("twice", 1)
    ti.xcom_push("twice", 2)
    if ds == "2024-03-05":
        ti.xcom_push("first", ds)
    return ds


@task
def pull(ti=None):
    return {
        "twice": ti.xcom_pull(key="twice"),
        "list of one": list(ti.xcom_pull(["push"])),
        "with missing": list(ti.xcom_pull(["nothing", "push", "absent"])),
        "all missing": list(ti.xcom_pull(["nothing"], default="d")),
        "no tasks": list(ti.xcom_pull([])),
        "default": ti.xcom_pull("push", key="absent", default="d"),
        "any key": ti.xcom_pull("push", key=None),
        "this run": ti.xcom_pull("push", key="first"),
        "prior": ti.xcom_pull("push", key="first", include_prior_dates=True),
        "prior latest": ti.xcom_pull("push", include_prior_dates=True),
        "prior list": list(ti.xcom_pull(["push"], include_prior_dates=True)),
        "index": ti.xcom_pull("push", map_indexes=-1),
        "wrong index": ti.xcom_pull("push", map_indexes=0),
        "other dag": ti.xcom_pull("push", dag_id="absent"),
    }


with DAG("xcom_pull_variants", start_date=datetime(2024, 1, 1), schedule=None):
    push() >> EmptyOperator(task_id="nothing") >> pull()
