"""Mapped triggers, a wait that is retried, and a date before the target's start."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator

with DAG("crossdag_trigger_mapped", start_date=datetime(2024, 1, 1), schedule=None):
    TriggerDagRunOperator.partial(task_id="mapped", trigger_dag_id="crossdag_trigger_mapped_child").expand_kwargs(
        [{"logical_date": f"2024-02-0{day}", "conf": {"code": 0}} for day in (1, 2)]
    )
    TriggerDagRunOperator(
        task_id="retried",
        trigger_dag_id="crossdag_trigger_mapped_child",
        logical_date="2024-02-03",
        conf={"code": 1},
        wait_for_completion=True,
        poke_interval=1,
        reset_dag_run=True,
        retries=1,
        retry_delay=0,
    )
    TriggerDagRunOperator(
        task_id="too_early", trigger_dag_id="crossdag_trigger_mapped_child", logical_date="2023-01-01"
    )
with DAG("crossdag_trigger_mapped_child", start_date=datetime(2024, 1, 1), schedule=None):
    BashOperator(task_id="show", bash_command="exit {{ dag_run.conf.code }}")
