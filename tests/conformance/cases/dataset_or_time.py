"""A DAG with both a timetable and a dataset."""

from datetime import datetime

import pendulum
from airflow import DAG, Dataset
from airflow.operators.empty import EmptyOperator
from airflow.timetables.datasets import DatasetOrTimeSchedule
from airflow.timetables.events import EventsTimetable

orders = Dataset("case://dataset_or_time/orders")
with DAG("dataset_or_time", start_date=datetime(2024, 1, 1), schedule=None):
    EmptyOperator(task_id="produce", outlets=[orders])
days = EventsTimetable([pendulum.datetime(2024, 1, 2), pendulum.datetime(2024, 1, 3)])
with DAG(
    "dataset_or_time_consumer",
    start_date=datetime(2024, 1, 1),
    schedule=DatasetOrTimeSchedule(timetable=days, datasets=orders),
):
    EmptyOperator(task_id="only")
