"""Clearing the source of a map makes it longer."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task


@task
def items(ti=None):
    return {1: [1], 2: [2, 3]}[ti.try_number]


@task
def use(x):
    return x


@task
def gather(values):
    return list(values)


with DAG("map_clear_resizes", start_date=datetime(2024, 1, 1), schedule=None):
    gather(use.expand(x=items()))
