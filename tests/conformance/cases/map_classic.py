"""Mapped classic operators with templates, params and default_args."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator


@task
def commands():
    return ["echo '{{ ds }}'"]


with DAG(
    "map_classic",
    start_date=datetime(2024, 1, 1),
    schedule=None,
    default_args={"retries": 2, "owner": "me", "env": {"A": "{{ ds_nodash }}"}},
    params={"p": 0, "q": 1},
):
    BashOperator.partial(task_id="literal").expand(bash_command=["echo {{ ds }} $A {{ ti.map_index }}"])
    BashOperator.partial(task_id="from_task").expand(bash_command=commands())
    BashOperator.partial(task_id="with_params", bash_command="echo {{ params.p }} {{ params.q }}").expand(
        params=[{"p": 5}]
    )
    PythonOperator.partial(task_id="python", python_callable=lambda a, b: [a, b], op_kwargs={"b": "{{ ds }}"}).expand(
        op_args=[["{{ ds }}"]]
    )
    BashOperator.partial(task_id="kwargs").expand_kwargs(
        [{"bash_command": "echo {{ ds }} $B", "env": {"B": "{{ ds }}"}}]
    )
