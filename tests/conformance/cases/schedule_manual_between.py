"""A manual run on a tick's date, between ticks and out of range, beside scheduled runs."""

from datetime import datetime

from airflow import DAG
from airflow.operators.empty import EmptyOperator

with DAG("schedule_manual_between", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 4), schedule="@daily"):
    EmptyOperator(task_id="only")
