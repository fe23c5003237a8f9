"""A cleared producer publishes again, and a consumer can also be run by hand."""

from datetime import datetime

from airflow import DAG, Dataset
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator

orders = Dataset("case://dataset_clear_again/orders")
with DAG("dataset_clear_again", start_date=datetime(2024, 1, 1), schedule=None):
    EmptyOperator(task_id="produce", outlets=[orders])
with DAG("dataset_clear_again_consumer", start_date=datetime(2024, 1, 1), schedule=orders):
    BashOperator(
        task_id="count",
        bash_command="echo {{ triggering_dataset_events | length }} {{ prev_ds is none }} {{ next_ds is none }}",
    )
