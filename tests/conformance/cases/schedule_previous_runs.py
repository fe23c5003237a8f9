"""What a scheduled run in a zone with a clock change knows of the runs before it."""

import pendulum
from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG(
    "schedule_previous_runs",
    start_date=pendulum.datetime(2024, 3, 30, tz="Europe/Paris"),
    end_date=pendulum.datetime(2024, 4, 1, 12, tz="Europe/Paris"),
    schedule="30 6 * * *",
    max_active_runs=1,
):
    BashOperator(
        task_id="look",
        bash_command="echo '{{ ds }} {{ logical_date }} {{ data_interval_end }} {{ prev_execution_date }} "
        "{{ next_execution_date }} {{ prev_ds }} {{ prev_data_interval_end_success }} "
        "{{ prev_execution_date_success }} {{ dag.following_schedule(logical_date) }} "
        "{{ dag.previous_schedule(logical_date) }}'",
    )
