"""ExternalTaskSensor on groups, lists, skipped states and several dates."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.sensors.external_task import ExternalTaskMarker, ExternalTaskSensor
from airflow.utils.task_group import TaskGroup


def sensor(name, **options):
    ExternalTaskSensor(
        task_id=name, external_dag_id="sensor_external_variants_target", poke_interval=1, timeout=2, **options
    )


with DAG("sensor_external_variants", start_date=datetime(2024, 1, 1), schedule=None):
    sensor("group", external_task_group_id="group")
    sensor("group_failed", external_task_group_id="bad", failed_states=["failed"], retries=1, retry_delay=0)
    sensor("skipped", external_task_ids=["group.a", "skips"], skipped_states=["skipped"])
    sensor("soft", external_task_id="bad.fails", failed_states=["failed"], soft_fail=True)
    sensor("whole", allowed_states=["failed"], execution_date_fn=lambda logical_date, ds: [logical_date])
    sensor("missing_task", external_task_id="absent", check_existence=True, soft_fail=True)
    sensor("marker", external_task_id="marker", execution_date_fn=lambda date, **context: context["data_interval_end"])
with DAG("sensor_external_variants_target", start_date=datetime(2024, 1, 1), schedule=None):
    with TaskGroup("group"):
        EmptyOperator(task_id="a")
    with TaskGroup("bad"):
        BashOperator(task_id="fails", bash_command="exit 1")
    BashOperator(task_id="skips", bash_command="exit 99")
    ExternalTaskMarker(task_id="marker", external_dag_id="sensor_external_variants", external_task_id="marker")
