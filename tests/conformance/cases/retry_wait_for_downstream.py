"""wait_for_downstream holds a task until the earlier run's next task is mended."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator

with DAG(
    "retry_wait_for_downstream", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 2), schedule="@daily"
):
    EmptyOperator(task_id="free")
    EmptyOperator(task_id="waits", wait_for_downstream=True) >> BashOperator(
        task_id="next", bash_command="test {{ ds }}{{ ti.try_number }} != 2024-01-011"
    )
