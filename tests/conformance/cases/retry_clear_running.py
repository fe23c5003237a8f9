"""Clearing a task while it runs or waits starts a new try."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.models import BaseOperator
from airflow.triggers.temporal import TimeDeltaTrigger


class Waits(BaseOperator):
    def execute(self, context):
        if context["ti"].try_number == 1:
            self.defer(trigger=TimeDeltaTrigger(timedelta(days=1)), method_name="execute")
        return context["ti"].try_number


with DAG("retry_clear_running", start_date=datetime(2024, 1, 1), schedule=None):
    Waits(task_id="waits")
