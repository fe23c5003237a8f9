"""Subclasses that set arguments for their parents, with default_args, mapped and not."""

from datetime import datetime

from airflow import DAG
from airflow.models import BaseOperator
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator
from airflow.sensors.base import BaseSensorOperator


class Greet(BashOperator):
    template_fields = (*BashOperator.template_fields, "name")

    def __init__(self, name, greeting="hello", **kwargs):
        super().__init__(bash_command=f"echo {greeting} {name}", **kwargs)
        self.name = name


class Twice(PythonOperator):
    custom_operator_name = "twice"

    def execute(self, context):
        return [super().execute(context)] * 2


class Prepared(BaseOperator):
    template_fields = ("day",)

    def __init__(self, *args, day="{{ ds }}", **kwargs):
        kwargs.setdefault("retries", 4)
        super().__init__(*args, **kwargs)
        self.day = day

    def execute(self, context):
        return [
            self.day,
            self.retries,
            self.dag.dag_id,
            self.render_template("{{ ds_nodash }}", context),
            self.start_date.isoformat(),
        ]


class Counting(BaseSensorOperator):
    count = 0

    def poke(self, context):
        self.count += 1
        return self.count == 2

    def execute(self, context):
        super().execute(context)
        return self.count


with DAG(
    "custom_subclasses",
    start_date=datetime(2024, 1, 1),
    schedule=None,
    default_args={"greeting": "hi", "retries": 1, "poke_interval": 0.1},
):
    Greet(task_id="fixed", name="{{ ds }}")
    Greet.partial(task_id="mapped").expand(name=["a"])
    Twice(task_id="python", python_callable=lambda ds: ds)
    Prepared(task_id="prepared")
    Counting(task_id="sensor")
