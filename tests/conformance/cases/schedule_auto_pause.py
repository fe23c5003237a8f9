"""A DAG stops after max_consecutive_failed_dag_runs."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG(
    "schedule_auto_pause",
    start_date=datetime(2024, 1, 1),
    end_date=datetime(2024, 1, 5),
    schedule="@daily",
    max_active_runs=1,
    max_consecutive_failed_dag_runs=2,
):
    BashOperator(task_id="fails", bash_command="exit 1")
