"""Params: precedence, validation of a conf, and the arguments of a @dag function."""

from datetime import datetime

from airflow.decorators import dag, task
from airflow.models.param import Param
from airflow.operators.bash import BashOperator


@task(params={"own": "task", "kind": "b"})
def show(argument, params=None):
    return [argument, dict(params)]


@dag(
    "template_params",
    start_date=datetime(2024, 1, 1),
    schedule=None,
    params={
        "n": Param(1, type="integer", maximum=10),
        "kind": Param("a", enum=["a", "b"]),
        "maybe": Param(None, type=["null", "string"]),
        "text": "{{ ds }}",
    },
    default_args={"params": {"inherited": 1}},
)
def pipeline(argument="default", other=2):
    show([argument, other])
    BashOperator(task_id="bash", bash_command="echo '{{ params.text }} {{ params.maybe }} {{ params.n + 1 }}'")


pipeline()
