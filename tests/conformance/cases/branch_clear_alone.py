"""A branch that is cleared by itself and chooses otherwise skips what had succeeded."""

from datetime import datetime

from airflow import DAG
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import BranchPythonOperator

with DAG("branch_clear_alone", start_date=datetime(2024, 1, 1), schedule=None):
    pick = BranchPythonOperator(task_id="pick", python_callable=lambda ti: "a" if ti.try_number == 1 else "b")
    pick >> [EmptyOperator(task_id="a"), EmptyOperator(task_id="b")]
