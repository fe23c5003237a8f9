"""Triggering a run that exists: failing, skipping and resetting, and the XComs left behind."""

from datetime import datetime

from airflow import DAG
from airflow.models.baseoperator import chain
from airflow.operators.bash import BashOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator


def trigger(name, **options):
    return TriggerDagRunOperator(
        task_id=name,
        trigger_dag_id="crossdag_trigger_again_child",
        trigger_run_id="run_{{ ds }}",
        logical_date="{{ ds }}",
        conf={"from": name},
        trigger_rule="all_done",
        poke_interval=1,
        **options,
    )


with DAG("crossdag_trigger_again", start_date=datetime(2024, 1, 1), schedule=None):
    chain(
        trigger("first", wait_for_completion=True),
        trigger("fails", retries=1, retry_delay=0),
        trigger("skips", skip_when_already_exists=True),
        trigger("resets", reset_dag_run=True, wait_for_completion=True, deferrable=True),
    )
with DAG("crossdag_trigger_again_child", start_date=datetime(2024, 1, 1), schedule=None):
    BashOperator(task_id="show", bash_command="echo {{ dag_run.conf['from'] }}")
