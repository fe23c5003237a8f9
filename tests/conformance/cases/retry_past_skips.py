"""depends_on_past with skips, wait_for_downstream, and a task that starts later."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import AirflowSkipException
from airflow.operators.empty import EmptyOperator


@task(depends_on_past=True)
def skips_first(ds=None):
    if ds == "2024-01-01":
        raise AirflowSkipException


with DAG("retry_past_skips", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 3), schedule="@daily"):
    skips_first() >> EmptyOperator(task_id="next", wait_for_downstream=True) >> EmptyOperator(task_id="last")
    EmptyOperator(task_id="late", start_date=datetime(2024, 1, 2), depends_on_past=True)
    EmptyOperator(task_id="early", end_date=datetime(2024, 1, 1))
