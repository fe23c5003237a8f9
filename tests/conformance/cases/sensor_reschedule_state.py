"""A sensor that asks to be rescheduled stays in its try."""

from datetime import datetime
from pathlib import Path

import pendulum
from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import AirflowRescheduleException
from airflow.models import Variable
from airflow.sensors.base import PokeReturnValue


def is_first(name):
    mark = Path(Variable.get("sensor_reschedule_state_dir"), name)
    try:
        return not mark.exists()
    finally:
        mark.touch()


@task.sensor(mode="reschedule")
def asks(ti=None):
    if is_first("asks"):
        raise AirflowRescheduleException(pendulum.now("UTC"))
    return PokeReturnValue(True, ti.try_number)


with DAG("sensor_reschedule_state", start_date=datetime(2024, 1, 1), schedule=None):
    asks()
