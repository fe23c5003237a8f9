"""Values that are not plain JSON, as another task receives them."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import pendulum
from airflow import DAG
from airflow.decorators import task


@task
def push(ti=None):
    values = {
        "tuple": (1, 2),
        "set": {1},
        "frozenset": frozenset([1]),
        "int_keys": {1: 2},
        "decimal": Decimal("1.5"),
        "delta": timedelta(hours=1),
        "date": date(2024, 1, 1),
        "naive": datetime(2024, 1, 1),
        "pendulum": pendulum.datetime(2024, 1, 1, tz="Europe/Paris"),
        "big": 2**70,
    }
    for key, value in values.items():
        ti.xcom_push(key, value)
    return list(values)


@task
def show(keys, ti=None):
    return {key: f"{type(value).__name__} {value}" for key in keys if (value := ti.xcom_pull("push", key=key))}


@task
def unserializable():
    return object()


with DAG("xcom_rich_types", start_date=datetime(2024, 1, 1), schedule=None):
    show(push())
    unserializable()
