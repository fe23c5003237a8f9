"""What BashOperator returns, by its output and its options."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG("xcom_bash_options", start_date=datetime(2024, 1, 1), schedule=None):
    for name, command in {
        "blank_last": "echo a; echo",
        "silent": "true",
        "spaces": "printf '  a  '",
        "stderr": "echo a; echo b >&2",
    }.items():
        BashOperator(task_id=name, bash_command=command)
    BashOperator(task_id="processed", bash_command="echo 1,2", output_processor=lambda line: line.split(","))
    BashOperator(task_id="own_env", bash_command="echo $A-$HOME-$AIRFLOW_CTX_DAG_RUN_ID", env={"A": "{{ ds }}"})
    BashOperator(task_id="folder", bash_command="pwd", cwd="/usr")
    BashOperator(task_id="no_folder", bash_command="pwd", cwd="/absent")
    BashOperator(task_id="never_skips", bash_command="exit 99", skip_on_exit_code=None)
