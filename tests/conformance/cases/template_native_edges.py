"""Native rendering of plain strings, results, dates and conf."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task


@task
def show(*values):
    return [f"{type(value).__name__} {value}" for value in values]


@task
def give():
    return "[1]"


with DAG("template_native_edges", start_date=datetime(2024, 1, 1), schedule=None, render_template_as_native_obj=True):
    show(
        "1",
        "007",
        "{{ ds_nodash }}",
        "{{ ds }}",
        "{{ dag_run.conf.n }}",
        "{{ dag_run.conf.l }}",
        "{{ none }}",
        "",
        "{{ 1 }}{{ 2 }}",
        "{{ logical_date }}",
        " 1",
        "{{ 'True' }}",
    )
    show.override(task_id="of_result")(give(), "{{ ti.xcom_pull('give') }}")
