"""A task whose process dies, or that raises what is no Exception, is retried."""

import os
from datetime import datetime, timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import (
    AirflowTaskTimeout,
)


@task
def dies(how, ti=None):
    if ti.try_number == 2:
        return
    if how == "exit":
        os._exit(1)
    raise AirflowTaskTimeout


with DAG("retry_killed", start_date=datetime(2024, 1, 1), schedule=None, default_args={"retry_delay": timedelta(0)}):
    for how in ("exit", "timeout"):
        dies.override(task_id=f"retried_{how}", retries=1)(how)
        dies.override(task_id=f"once_{how}")(how)
