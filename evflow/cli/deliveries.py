"""`events --pending` and `replay`."""

from argparse import Namespace
from typing import Any

from evflow.cli.client import connect
from evflow.cli.output import counted, local_time, print_json, table
from evflow.exceptions import EvflowError


def list_pending(arguments: Namespace) -> None:
    if arguments.drop and not arguments.dag_id:
        raise EvflowError("--drop needs --dag, so that no other DAG loses its events.")
    path = "dags", arguments.dag_id or "~", "pendingDeliveries"
    choice = _choice(arguments) | {"event_ids": arguments.event_ids and ",".join(map(str, arguments.event_ids))}
    with connect(arguments) as client:
        if arguments.drop:
            reply = client.call("DELETE", *path, **choice)
            return print_json(reply) if arguments.json else print(f"Dropped {counted(reply['dropped'], 'event')}.")
        pending = client.collect("deliveries", *path, most=arguments.limit, **choice)
        total = client.call("GET", *path, limit=1, **choice)["total_entries"]
    if arguments.json:
        return print_json(pending)
    print(_table(pending) if pending else "No such delivery is pending.")
    if total > len(pending):
        print(f"\nThese are the oldest {len(pending):,} of {total:,}. See more with --limit.")


def replay(arguments: Namespace) -> None:
    body = _choice(arguments) | {"since": arguments.since, "dry_run": arguments.dry_run}
    with connect(arguments) as client:
        deliveries = client.call("POST", "dags", arguments.dag_id, "replay", body=body)["deliveries"]
    if arguments.json:
        return print_json(deliveries)
    verb = "Would replay" if arguments.dry_run else "Replayed"
    print(f"{_table(deliveries)}\n\n{verb} {counted(len(deliveries), 'event')}.")


def fate(delivery: dict[str, Any]) -> str:
    words = f"run {delivery['dag_run_id']}" if delivery["dag_run_id"] else f"{delivery['state']}, {delivery['reason']}"
    return f"{words} (a replay)" if delivery["is_replay"] else words


def _choice(arguments: Namespace) -> dict[str, Any]:
    return {"dataset_uri": arguments.uri} | {
        name: vars(arguments)[name] for name in ("event_ids", "partition", "before")
    }


def _table(deliveries: list[Any]) -> str:
    rows = [
        [
            each["event_id"],
            local_time(each["timestamp"]),
            each["dataset_uri"],
            each["partition"],
            each["dag_id"],
            fate(each),
        ]
        for each in deliveries
    ]
    return table(["EVENT", "TIME", "DATASET", "PARTITION", "DAG", "DELIVERY"], rows)
