"""Templates in nested objects, user macros and filters, and fields that are not templated."""

from collections import namedtuple
from datetime import datetime

import jinja2
from airflow import DAG
from airflow.models import BaseOperator
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator


class Settings:
    template_fields = ("path",)

    def __init__(self):
        self.path, self.other = "{{ ds }}", "{{ ds }}"


Point = namedtuple("Point", "x y")


class Show(BaseOperator):
    template_fields = ("value", "settings")

    def __init__(self, value, **kwargs):
        super().__init__(**kwargs)
        self.value, self.settings = value, Settings()

    def execute(self, context):
        return [repr(self.value), self.settings.path, self.settings.other]


with DAG(
    "template_nested",
    start_date=datetime(2024, 1, 1),
    schedule=None,
    user_defined_macros={"double": lambda x: x * 2, "ds": "shadowed"},
    user_defined_filters={"shout": str.upper},
    template_undefined=jinja2.Undefined,
):
    Show(
        task_id="nested",
        value={"{{ ds }}": [Point("{{ double(2) }}", 1), {"{{ 'a' | shout }}"}, ("{{ task.task_id }}\n",)]},
    )
    PythonOperator(
        task_id="python",
        python_callable=lambda templates_dict, **context: [templates_dict, context["given"]],
        templates_dict={
            "a": "{{ logical_date.add(days=1) | ds }} {{ macros.ds_format(ds, '%Y-%m-%d', '%d %b') }} "
            "{{ macros.dateutil.relativedelta.relativedelta(months=1) + logical_date }}"
        },
        op_kwargs={
            "given": "{{ dag_run.conf | tojson }} {{ var.value.get('absent', 'd') }} "
            "{{ var.json.get('absent', {'a': 1}).a }}"
        },
    )
    BashOperator(task_id="lenient", bash_command="echo a{{ absent }}b $AIRFLOW_CTX_TASK_ID")
