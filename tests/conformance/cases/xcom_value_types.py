"""Which Python types survive the trip, and what happens to one that cannot be stored."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from airflow import DAG
from airflow.decorators import task


@task
def produce():
    return {
        "nested_tuple": (1, "two"),
        "set": {7},
        "datetime": datetime(2024, 3, 5, 6, 7, tzinfo=UTC),
        "date": date(2024, 3, 5),
        "timedelta": timedelta(minutes=90),
        "decimal": Decimal("1.5"),
        "int_keys": {1: "one"},
        "text": "grüße ✓",
    }


@task
def produce_tuple():
    return 1, "two"


@task
def describe(values, bare_tuple):
    return {name: f"{type(value).__name__} {value}" for name, value in {**values, "bare_tuple": bare_tuple}.items()}


@task
def unserializable():
    return object()


with DAG("xcom_value_types", start_date=datetime(2024, 1, 1), schedule=None):
    describe(produce(), produce_tuple())
    unserializable()
