"""The trigger timetables and a list of events, with catch-up and by hand."""

from datetime import datetime, timedelta

import pendulum
from airflow import DAG
from airflow.operators.empty import EmptyOperator
from airflow.timetables.events import EventsTimetable
from airflow.timetables.trigger import CronTriggerTimetable, DeltaTriggerTimetable

SCHEDULES = {
    "": CronTriggerTimetable("0 0 * * *", timezone="UTC"),
    "_interval": CronTriggerTimetable("0 1 * * *", timezone="Europe/Paris", interval=timedelta(hours=2)),
    "_delta": DeltaTriggerTimetable(timedelta(days=1)),
    "_events": EventsTimetable(
        [pendulum.datetime(2024, 1, 2, 5), pendulum.datetime(2023, 1, 1), pendulum.datetime(2024, 1, 1, 7)],
        restrict_to_events=True,
    ),
}
for suffix, schedule in SCHEDULES.items():
    with DAG(
        f"schedule_trigger_timetables{suffix}",
        start_date=datetime(2024, 1, 1),
        end_date=datetime(2024, 1, 3),
        schedule=schedule,
    ):
        EmptyOperator(task_id="only")
