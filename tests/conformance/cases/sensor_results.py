"""What sensors return, mapped and deferred."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.sensors.base import PokeReturnValue
from airflow.sensors.date_time import DateTimeSensor, DateTimeSensorAsync
from airflow.sensors.time_delta import TimeDeltaSensorAsync
from airflow.sensors.weekday import DayOfWeekSensor


@task.sensor(mode="reschedule")
def mapped(x):
    return PokeReturnValue(True, x)


@task.sensor
def truthy():
    return "yes"


with DAG("sensor_results", start_date=datetime(2024, 1, 1), schedule=None):
    mapped.expand(x=[1, 2])
    truthy()
    DateTimeSensorAsync(task_id="moment", target_time="{{ data_interval_end }}")
    TimeDeltaSensorAsync(task_id="delta", delta=timedelta(seconds=1))
    DateTimeSensor.partial(task_id="moments").expand(target_time=["{{ ds }}"])
    DayOfWeekSensor(task_id="weekday", week_day={"Tuesday"}, use_task_logical_date=True)
