"""A cleared task stays skipped while its branch stands, and runs once the branch chooses it."""

from datetime import datetime

from airflow import DAG
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import BranchPythonOperator, ShortCircuitOperator

with DAG("branch_clear", start_date=datetime(2024, 1, 1), schedule=None):
    pick = BranchPythonOperator(task_id="pick", python_callable=lambda ti: "a" if ti.try_number == 1 else "b")
    pick >> [EmptyOperator(task_id="a"), EmptyOperator(task_id="b")]
    stop = ShortCircuitOperator(task_id="stop", python_callable=lambda: 0)
    stop >> EmptyOperator(task_id="stopped") >> EmptyOperator(task_id="far", trigger_rule="all_done")
