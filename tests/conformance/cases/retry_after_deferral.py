"""Try numbers and XComs across deferrals, retries and a trigger's timeout."""

from datetime import datetime, timedelta

import pendulum
from airflow import DAG
from airflow.models import BaseOperator
from airflow.triggers.temporal import DateTimeTrigger, TimeDeltaTrigger


class Deferring(BaseOperator):
    def __init__(self, fail_first=False, **kwargs):
        super().__init__(**kwargs)
        self.fail_first = fail_first

    def execute(self, context):
        context["ti"].xcom_push("before", context["ti"].try_number)
        self.defer(
            trigger=TimeDeltaTrigger(timedelta(0)), method_name="resume", kwargs={"left": 0 if self.fail_first else 1}
        )

    def resume(self, context, event, left):
        if left:
            self.defer(trigger=DateTimeTrigger(pendulum.datetime(2024, 1, 1)), method_name="resume", kwargs={"left": 0})
        if self.fail_first and context["ti"].try_number == 1:
            raise ValueError
        return [context["ti"].try_number, isinstance(event, datetime)]


class Endless(BaseOperator):
    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(days=1)), method_name="execute", timeout=timedelta(seconds=1))


with DAG(
    "retry_after_deferral",
    start_date=datetime(2024, 1, 1),
    schedule=None,
    default_args={"retries": 1, "retry_delay": timedelta(0)},
):
    Deferring(task_id="twice")
    Deferring(task_id="fails_once", fail_first=True)
    Endless(task_id="endless")
