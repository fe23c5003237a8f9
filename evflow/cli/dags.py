"""`dags list`, `trigger`, `pause` and `unpause`."""

import sys
from argparse import Namespace

from evflow.cli.client import connect
from evflow.cli.output import json_argument, local_time, print_json, table
from evflow.exceptions import EvflowError


def list_dags(arguments: Namespace) -> None:
    with connect(arguments) as client:
        dags = client.collect("dags", "dags")
        errors = client.collect("import_errors", "importErrors")
    if arguments.json:
        print_json(dags)
    else:
        rows = [
            [
                dag["dag_id"],
                "import error" if dag["has_import_errors"] else "paused" if dag["is_paused"] else "active",
                dag["timetable_description"],
                local_time(dag["next_dagrun_create_after"]),
                dag["pending_deliveries"] or None,
            ]
            for dag in dags
        ]
        print(table(["DAG", "STATE", "SCHEDULE", "NEXT TICK", "PENDING"], rows) if rows else "There are no DAGs.")
    sys.stdout.flush()
    for error in errors:
        print(f"\n{error['filename']} fails to import:\n{error['stack_trace'].rstrip()}", file=sys.stderr)
    if not client.has_server:
        print("\nNo server is running; this is how the last one left things.", file=sys.stderr)


def trigger(arguments: Namespace) -> None:
    body = {
        "conf": json_argument("--conf", arguments.conf),
        "dag_run_id": arguments.run_id,
        "logical_date": arguments.logical_date,
    }
    with connect(arguments, needs_server=True) as client:
        run = client.call("POST", "dags", arguments.dag_id, "dagRuns", body=body)
    if arguments.json:
        print_json(run)
    elif run["state"] == "queued":
        print(f"The run {run['dag_run_id']} is queued: {run['reason']}")
    else:
        print(f"The run {run['dag_run_id']} has started. Follow it with: evflow logs -f {run['dag_id']}")


def pause(arguments: Namespace) -> None:
    _set_paused(arguments, True)


def unpause(arguments: Namespace) -> None:
    _set_paused(arguments, False)


def _set_paused(arguments: Namespace, paused: bool) -> None:
    if arguments.all == bool(arguments.dag_ids):
        raise EvflowError("Name one or more DAGs, or give --all.")
    body = {"is_paused": paused}
    with connect(arguments) as client:
        if arguments.all:
            dags = client.collect("dags", "dags", method="PATCH", body=body, dag_id_pattern="~")
        else:
            for dag_id in arguments.dag_ids:  # a misspelt name must not leave the job half done
                client.call("GET", "dags", dag_id)
            dags = [client.call("PATCH", "dags", dag_id, body=body) for dag_id in arguments.dag_ids]
    if arguments.json:
        return print_json(dags)
    for dag in dags:
        print(f"{dag['dag_id']} is {'paused' if paused else 'active'}.")
