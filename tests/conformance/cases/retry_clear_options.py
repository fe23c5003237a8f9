"""Clearing upstream, by dates, and into the future."""

from datetime import datetime

from airflow import DAG
from airflow.models.baseoperator import chain
from airflow.operators.empty import EmptyOperator

with DAG("retry_clear_options", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 3), schedule="@daily"):
    chain(*(EmptyOperator(task_id=name) for name in "abc"))
