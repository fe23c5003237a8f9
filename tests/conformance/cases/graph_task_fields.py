"""The fields of tasks over REST."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import PythonOperator, ShortCircuitOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sensors.external_task import ExternalTaskSensor
from airflow.sensors.filesystem import FileSensor


@task
def decorated(x=1):
    """Its docs."""


@task.branch
def branch():
    pass


@task.bash
def command():
    pass


@task.sensor
def sense():
    pass


with DAG(
    "graph_task_fields", start_date=datetime(2024, 1, 1), schedule=None, end_date=datetime(2024, 6, 1), params={"a": 1}
):
    BashOperator(
        task_id="bash",
        bash_command="true",
        execution_timeout=timedelta(hours=25),
        retry_delay=30,
        wait_for_downstream=True,
        weight_rule="upstream",
        priority_weight=3,
        task_display_name="Bash",
    )
    EmptyOperator(task_id="empty", trigger_rule="dummy", start_date=datetime(2024, 2, 1))
    PythonOperator(task_id="python", python_callable=print, trigger_rule="none_failed_or_skipped")
    ShortCircuitOperator(task_id="short", python_callable=print)
    TriggerDagRunOperator(task_id="trigger", trigger_dag_id="x")
    ExternalTaskSensor(task_id="external", external_dag_id="x")
    FileSensor(task_id="file", filepath="x")
    decorated(), branch(), command(), sense()
    decorated.expand(x=[1])
