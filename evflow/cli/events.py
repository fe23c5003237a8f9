"""`emit` and `events`."""

from argparse import Namespace
from typing import Any

from evflow.cli.client import connect
from evflow.cli.deliveries import fate, list_pending
from evflow.cli.output import json_argument, local_time, print_json, printable, table
from evflow.cli.traces import await_consequences, report_consequences
from evflow.exceptions import EvflowError


def emit(arguments: Namespace) -> int:
    if arguments.timeout is not None and not arguments.wait:
        raise EvflowError("--timeout limits --wait. Give both.")
    body = {
        "dataset_uri": arguments.uri,
        "extra": json_argument("--extra", arguments.extra),
        "partition": arguments.partition,
        "fingerprint": arguments.fingerprint,
    }
    with connect(arguments, needs_server=True) as client:
        event = client.call("POST", "datasets", "events", body=body, key=arguments.idempotency_key)
        if not arguments.json:
            stored = "was already stored" if event["duplicate"] else "is stored"
            print(f"Event {event['id']} on {event['dataset_uri']} {stored}.", flush=True)
        if arguments.wait:
            event["trace"] = await_consequences(client, event["id"], arguments.timeout)
    if arguments.json:
        print_json(event)
    elif "deliveries" in event and not (arguments.wait and event["deliveries"]):  # a token may be unable to read them
        for line in [*map(_fate, event["deliveries"])] or ["No DAG is scheduled on this dataset."]:
            print(f"  {printable(line)}")
    return (
        report_consequences(event["trace"], is_quiet=arguments.json or not event["deliveries"]) if arguments.wait else 0
    )


def list_events(arguments: Namespace) -> None:
    if arguments.pending:
        return list_pending(arguments)
    if arguments.drop or arguments.dag_id or arguments.event_ids or arguments.partition or arguments.before:
        raise EvflowError("--dag, --event, --partition, --before and --drop go with --pending.")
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
        rows += [[None] * 5 + [other] for other in others]
    headings = ["ID", "TIME", "DATASET", "PARTITION", "SOURCE", "DELIVERIES"]
    print(table(headings, rows) if rows else "There are no events yet. Send one with `evflow emit URI`.")


def _source(event: dict[str, Any]) -> str:
    if event["source"] == "task":
        return f"{event['source_dag_id']}.{event['source_task_id']}"
    if event["source"] == "file":
        return str(event["extra"]["path"].rpartition("/")[2])
    return " ".join(filter(None, ["api", event["token_name"], event["client"]]))


def _fate(delivery: dict[str, Any]) -> str:
    return f"{delivery['dag_id']}: {fate(delivery)}"
