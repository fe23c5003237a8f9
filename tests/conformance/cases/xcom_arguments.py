"""Results as arguments: nested, by key, in strings, missing, and from failed tasks."""

from datetime import datetime

from airflow import DAG, XComArg
from airflow.decorators import task
from airflow.operators.bash import BashOperator


@task
def annotated() -> dict[str, int]:
    return {"a": 1}


@task
def fails(ti=None):
    ti.xcom_push("kept", 1)
    raise ValueError


@task
def echo(value):
    return repr(value)


with DAG("xcom_arguments", start_date=datetime(2024, 1, 1), schedule=None):
    result = annotated()
    bash = BashOperator(task_id="bash", bash_command="echo '{''{ ds }}'")
    echo.override(task_id="nested")({"list": [result["a"], (bash.output,)], "key": XComArg(bash, "return_value")})
    result >> BashOperator(task_id="in_string", bash_command=f"echo {result['a']}")
    echo.override(task_id="missing_key")(bash.output["absent"])
    echo.override(task_id="absent_output")(result["absent"])
    echo.override(task_id="of_failed", trigger_rule="all_done")(fails())
    echo.override(task_id="template_text")(bash.output)
