"""Each sensor that needs no other system. Trigger it, see `evflow runs sensors latest`, then `touch drop/today.csv`."""

import shutil
from datetime import time, timedelta

from evflow import DAG, EmptyOperator, task
from evflow.sensors.bash import BashSensor
from evflow.sensors.date_time import DateTimeSensor
from evflow.sensors.filesystem import FileSensor
from evflow.sensors.time_delta import TimeDeltaSensor, WaitSensor
from evflow.sensors.time_sensor import TimeSensor
from evflow.sensors.weekday import DayOfWeekSensor

WORKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]

with DAG("sensors", default_args={"timeout": timedelta(hours=1), "poke_interval": 1}):

    @task.sensor
    def disk_has_room():
        return shutil.disk_usage(".").free > 2**20

    [
        FileSensor(task_id="file", filepath="drop/*.csv"),
        BashSensor(task_id="command", bash_command="test -d drop"),
        DateTimeSensor(task_id="moment", target_time="{{ logical_date.add(seconds=1) }}"),
        TimeDeltaSensor(task_id="after_the_interval", delta=timedelta(seconds=1)),
        WaitSensor(task_id="pause", time_to_wait=timedelta(seconds=1)),
        TimeSensor(task_id="time_of_day", target_time=time(0, 0)),
        # At a weekend this one is skipped at once.
        DayOfWeekSensor(task_id="workday", week_day=WORKDAYS, timeout=0, soft_fail=True),
        disk_has_room(),
    ] >> EmptyOperator(task_id="go_ahead", trigger_rule="none_failed")
