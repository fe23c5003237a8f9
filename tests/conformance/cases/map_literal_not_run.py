"""Tasks mapped over literal lists that are skipped or cut off have all their indexes."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import ShortCircuitOperator


@task
def use(x):
    return x


with DAG("map_literal_not_run", start_date=datetime(2024, 1, 1), schedule=None):
    BashOperator(task_id="fails", bash_command="exit 1") >> use.override(task_id="cut_off").expand(x=[1, 2])
    ShortCircuitOperator(task_id="stop", python_callable=lambda: False) >> use.override(task_id="stopped").expand(
        x=[1, 2]
    )
    use.override(task_id="nothing").expand(x=[]) >> EmptyOperator(task_id="after_nothing", trigger_rule="none_failed")
