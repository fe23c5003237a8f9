"""`emit` and `events`."""

from argparse import Namespace
from typing import Any

from evflow.cli.client import connect
from evflow.cli.output import json_argument, local_time, print_json, table


def emit(arguments: Namespace) -> None:
    body = {
        "dataset_uri": arguments.uri,
        "extra": json_argument("--extra", arguments.extra),
        "partition": arguments.partition,
        "fingerprint": arguments.fingerprint,
    }
    with connect(arguments, needs_server=True) as client:
        event = client.call("POST", "datasets", "events", body=body, key=arguments.idempotency_key)
    if arguments.json:
        return print_json(event)
    print(f"Event {event['id']} on {event['dataset_uri']} {'was already' if event['duplicate'] else 'is'} stored.")
    for line in map(_fate, event["deliveries"]):
        print(f"  {line}")
    if not event["deliveries"]:
        print("  No DAG is scheduled on this dataset.")


def list_events(arguments: Namespace) -> None:
    with connect(arguments) as client:
        events = client.collect(
            "dataset_events", "datasets", "events", most=arguments.limit, order_by="-id", dataset_uri=arguments.uri
        )
    events.reverse()
    if arguments.json:
        return print_json(events)
    rows = []
    for event in events:
        first, *others = [_fate(delivery) for delivery in event["deliveries"]] or ["no consumers"]
        when = local_time(event["timestamp"])
        rows.append([event["id"], when, event["dataset_uri"], event["partition"], _source(event), first])
        rows += [[None] * 5 + [fate] for fate in others]
    headings = ["ID", "TIME", "DATASET", "PARTITION", "SOURCE", "DELIVERIES"]
    print(table(headings, rows) if rows else "There are no events yet. Send one with `evflow emit URI`.")


def _source(event: dict[str, Any]) -> str:
    if event["source"] == "task":
        return f"{event['source_dag_id']}.{event['source_task_id']}"
    return str(event["extra"]["path"].rpartition("/")[2] if event["source"] == "file" else event["source"])


def _fate(delivery: dict[str, Any]) -> str:
    if delivery["dag_run_id"]:
        return f"{delivery['dag_id']}: run {delivery['dag_run_id']}"
    return f"{delivery['dag_id']}: {delivery['state']}, {delivery['reason']}"
