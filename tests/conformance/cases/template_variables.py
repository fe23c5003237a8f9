"""Variables that tasks set, update and delete."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable


@task
def change():
    Variable.set("template_variables_json", {"a": [1, "é"]}, serialize_json=True)
    Variable.set("template_variables_number", 5)
    Variable.update("template_variables_number", "6")
    Variable.delete("template_variables_gone")
    return [
        Variable.setdefault("template_variables_default", {"b": 1}, deserialize_json=True),
        Variable.get("template_variables_number", deserialize_json=True),
        Variable.get("template_variables_gone", default_var=None),
        Variable.get("template_variables_gone", "{}", deserialize_json=True),
    ]


with DAG("template_variables", start_date=datetime(2024, 1, 1), schedule=None):
    change()
