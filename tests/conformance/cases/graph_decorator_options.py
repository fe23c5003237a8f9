"""Decorated tasks: context defaults, @task.bash, skip_if and multiple_outputs."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task


@task.bash(env={"A": "{{ ds }}"}, append_env=True)
def command(word):
    return f"echo {word} $A {{{{ ds_nodash }}}}"


@task
def shadowed(ds):
    return ds


@task.skip_if(lambda context: context["ds"] == "2024-03-05")
@task
def conditional():
    pass


@task
def annotated_none() -> dict:
    return None


@task(multiple_outputs=True)
def bad_keys():
    return {1: 2}


with DAG("graph_decorator_options", start_date=datetime(2024, 1, 1), schedule=None):
    command("{{ run_id[:6] }}")
    shadowed(ds="mine")
    conditional()
    annotated_none()
    bad_keys()
