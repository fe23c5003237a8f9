"""Retries and a clear of failed tasks touch only the indexes concerned."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.decorators import task


@task(retries=1, retry_delay=timedelta(0))
def use(x, ti=None):
    if ti.try_number < x:
        raise ValueError
    return [ti.try_number, ti.max_tries]


@task
def gather(values):
    return list(values)


with DAG("map_clear_failed", start_date=datetime(2024, 1, 1), schedule=None):
    gather(use.expand(x=[1, 4]))
