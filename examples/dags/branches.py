"""Each kind of branch that needs no database. Try `evflow dags test branches 2026-01-31T10:00 --conf '{"rows": 0}'`."""

from datetime import time

from evflow import DAG, EmptyOperator, task
from evflow.operators.datetime import BranchDateTimeOperator
from evflow.operators.latest_only import LatestOnlyOperator
from evflow.operators.weekday import BranchDayOfWeekOperator


def steps(*task_ids):
    return [EmptyOperator(task_id=task_id) for task_id in task_ids]


with DAG("branches", params={"rows": 500}):

    @task.branch
    def by_size(params):
        return "bulk_load" if params["rows"] > 1000 else "insert_rows"

    @task.short_circuit
    def has_rows(params):
        return params["rows"] > 0

    loaded = EmptyOperator(task_id="loaded", trigger_rule="none_failed_min_one_success")
    by_size() >> steps("bulk_load", "insert_rows") >> loaded
    has_rows() >> steps("send_report")

    BranchDayOfWeekOperator(
        task_id="by_day",
        week_day=["Saturday", "Sunday"],
        use_task_logical_date=True,
        follow_task_ids_if_true="full_refresh",
        follow_task_ids_if_false="increment",
    ) >> steps("full_refresh", "increment")

    BranchDateTimeOperator(
        task_id="by_hour",
        target_lower=time(9),
        target_upper=time(17),
        use_task_logical_date=True,
        follow_task_ids_if_true="tell_the_office",
        follow_task_ids_if_false="tell_on_call",
    ) >> steps("tell_the_office", "tell_on_call")

    LatestOnlyOperator(task_id="unless_catching_up") >> steps("refresh_dashboard")
