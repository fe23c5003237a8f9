"""Keys of a mapped task's results, and outlets of a mapped task."""

from datetime import datetime

from airflow import DAG, Dataset
from airflow.decorators import task


@task(multiple_outputs=True, outlets=[Dataset("case://map_multiple_outputs/out")])
def split(x):
    return {"a": x}


@task
def gather(values, ti=None):
    return [list(values), list(ti.xcom_pull("split", key="a")), list(ti.xcom_pull(["split"]))]


with DAG("map_multiple_outputs", start_date=datetime(2024, 1, 1), schedule=None):
    gather(split.expand(x=[1, 2])["a"])
