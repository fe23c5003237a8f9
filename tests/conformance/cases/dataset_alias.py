"""Events through an alias and Metadata, read back through inlets."""

from datetime import datetime

from airflow import DAG, Dataset
from airflow.datasets import DatasetAlias
from airflow.datasets.metadata import Metadata
from airflow.decorators import task

orders, alias = Dataset("case://dataset_alias/orders"), DatasetAlias("dataset_alias")


@task(outlets=[alias])
def through_alias(outlet_events=None):
    outlet_events[alias].add(orders, extra={"n": 1})


@task(outlets=[alias])
def silent():
    pass


@task(outlets=[Dataset("case://dataset_alias/other")])
def yields():
    yield Metadata(Dataset("case://dataset_alias/other"), {"n": 2})


@task(inlets=[orders, alias])
def read(inlet_events=None):
    return [
        len(inlet_events[orders]),
        inlet_events[orders][-1].extra,
        inlet_events[alias][0].extra,
        inlet_events[orders.uri][0].source_task_id,
    ]


@task
def report(triggering_dataset_events=None, dag_run=None):
    return [
        dag_run.run_type,
        dag_run.external_trigger,
        {uri: [e.extra for e in events] for uri, events in triggering_dataset_events.items()},
    ]


with DAG("dataset_alias", start_date=datetime(2024, 1, 1), schedule=None):
    [through_alias(), silent(), yields()] >> read()
with DAG("dataset_alias_consumer", start_date=datetime(2024, 1, 1), schedule=[orders]):
    report()
