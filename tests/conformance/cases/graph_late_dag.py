"""Tasks that join their DAG late, and attributes that are set afterwards."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator

dag_object = DAG(
    "graph_late_dag",
    start_date=datetime(2024, 1, 1),
    schedule=None,
    default_args={"retries": 2, "owner": "me"},
    params={"p": 1},
)
first = EmptyOperator(task_id="first", dag=dag_object)
first >> BashOperator(task_id="late", bash_command="echo {{ params.p }}")
changed = BashOperator(task_id="changed", bash_command="echo old", dag=dag_object)
changed.bash_command = "echo new {{ ds }}"
changed.retries = 5
dag_object.add_task(EmptyOperator(task_id="added"))
dag_object.set_dependency("added", "changed")
