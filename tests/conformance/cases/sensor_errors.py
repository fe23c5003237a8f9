"""What an error in a poke means, with soft_fail, silent_fail, never_fail and retries."""

from datetime import datetime

from airflow import DAG
from airflow.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowSensorTimeout,
)
from airflow.sensors.bash import BashSensor
from airflow.sensors.filesystem import FileSensor
from airflow.sensors.python import PythonSensor


def sensor(name, error, **options):
    def poke():
        raise error

    PythonSensor(task_id=name, python_callable=poke, poke_interval=0.5, timeout=60, retry_delay=0, **options)


with DAG("sensor_errors", start_date=datetime(2024, 1, 1), schedule=None):
    sensor("soft_error", ValueError, soft_fail=True, retries=1)
    sensor("soft_airflow_error", AirflowException, soft_fail=True)
    sensor("soft_for_good", AirflowFailException, soft_fail=True)
    sensor("never", ValueError, never_fail=True)
    sensor("own_timeout", AirflowSensorTimeout, retries=1)
    PythonSensor(task_id="silent", python_callable=lambda: 1 / 0, silent_fail=True, timeout=1, poke_interval=0.5)
    PythonSensor(
        task_id="never_times_out", python_callable=lambda: False, never_fail=True, timeout=1, poke_interval=0.5
    )
    PythonSensor(task_id="zero_timeout", python_callable=lambda: True, timeout=0)
    BashSensor(task_id="bash", bash_command="exit 2", retry_exit_code=1)
    FileSensor(task_id="file_zero_timeout", filepath="/", timeout=0)
