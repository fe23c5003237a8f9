"""Two departments whose DAGs wait for each other, each day.

Finance books what operations has counted, and operations then plans with the budget that finance has left.
Try it with `evflow dags trigger operations --logical-date 2026-01-31`, and the same for `finance`.
"""

from datetime import timedelta

from evflow import DAG, task
from evflow.sensors.external_task import ExternalTaskSensor


def wait_for(dag_id, task_id):
    # Without failed_states the sensor would wait on after a failure, for someone to mend it.
    return ExternalTaskSensor(
        task_id=f"wait_for_{task_id}",
        external_dag_id=dag_id,
        external_task_id=task_id,
        failed_states=["failed", "upstream_failed"],
        timeout=timedelta(hours=12),
    )


def result_of(dag_id, task_id, ti):
    """Runs of the same schedule and date have the same run id, which is what xcom_pull goes by."""
    return ti.xcom_pull(task_id, dag_id=dag_id)


with DAG("operations", schedule="0 5 * * *"):

    @task
    def count_expenses():
        return 1200

    @task
    def plan(ti):
        return f"{result_of('finance', 'book_expenses', ti)} left to plan with"

    count_expenses() >> wait_for("finance", "book_expenses") >> plan()

with DAG("finance", schedule="0 5 * * *"):

    @task
    def book_expenses(ti):
        return 5000 - result_of("operations", "count_expenses", ti)

    wait_for("operations", "count_expenses") >> book_expenses()
