"""pre_execute, post_execute, nested operators and exceptions of the operator's own."""

import sys
from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import AirflowSkipException
from airflow.models import BaseOperator
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator


class Hooked(BaseOperator):
    def pre_execute(self, context):
        context["ti"].xcom_push("pre", self.task_id)

    def execute(self, context):
        return 1

    def post_execute(self, context, result=None):
        self.xcom_push(context, "post", [result, context["ti"].xcom_pull(self.task_id)])


def skip(context):
    raise AirflowSkipException


def fail(context, result):
    raise ValueError


@task
def nested(**context):
    return BashOperator(task_id="inner", bash_command="echo inner").execute(context)


with DAG("custom_hooks", start_date=datetime(2024, 1, 1), schedule=None):
    Hooked(task_id="hooked")
    BashOperator(task_id="pre_skips", bash_command="true", pre_execute=skip)
    BashOperator(task_id="post_fails", bash_command="echo kept", post_execute=fail)
    BashOperator(task_id="quiet", bash_command="echo x", do_xcom_push=False)
    PythonOperator(task_id="exits", python_callable=lambda: sys.exit(0))
    PythonOperator(task_id="exits_badly", python_callable=lambda: sys.exit(3))
    nested()
