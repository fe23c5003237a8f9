"""What callbacks see of the task's state, and that a failing callback changes nothing."""

from datetime import datetime, timedelta
from pathlib import Path

from airflow import DAG
from airflow.exceptions import AirflowException, AirflowTaskTimeout
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator


def write(line):
    with Path(Variable.get("retry_callback_context_dir"), "calls").open("a") as calls:
        calls.write(f"{line}\n")


def note(context):
    ti, error = context["ti"], context.get("exception")
    write(
        f"{ti.task_id} {ti.map_index} {ti.state} try={ti.try_number} ended={ti.end_date is not None} "
        f"{isinstance(error, AirflowException)} {isinstance(error, AirflowTaskTimeout)} "
        f"{ti.xcom_pull(ti.task_id, map_indexes=ti.map_index)}"
    )


def of_run(context):
    run = context["dag_run"]
    write(f"run {run.state} {context['reason']} {sorted(ti.task_id for ti in run.get_task_instances(state='failed'))}")


def broken(context):
    raise ValueError


with DAG(
    "retry_callback_context",
    start_date=datetime(2024, 1, 1),
    schedule=None,
    default_args={"on_success_callback": [broken, note], "on_failure_callback": note, "on_retry_callback": note},
    on_failure_callback=of_run,
):
    BashOperator(task_id="fine", bash_command="echo {{ ds }}", on_execute_callback=broken)
    BashOperator(task_id="exits", bash_command="exit 1", retries=1, retry_delay=0)
    BashOperator(task_id="slow", bash_command="sleep 60", execution_timeout=timedelta(seconds=1))
    BashOperator(task_id="unrendered", bash_command="{{ absent }}")
    BashOperator.partial(task_id="mapped").expand(bash_command=["echo 1"])
    EmptyOperator(task_id="empty")
