"""`runs`."""

from argparse import Namespace
from typing import Any

from evflow.cli.client import Client, connect
from evflow.cli.output import elapsed, local_time, print_json, table
from evflow.exceptions import EvflowError


def find_run(client: Client, dag_id: str, run_id: str) -> Any:
    if run_id != "latest":
        return client.call("GET", "dags", dag_id, "dagRuns", run_id)
    for run in client.collect("dag_runs", "dags", dag_id, "dagRuns", most=1, order_by="-id"):
        return run
    raise EvflowError(f"The DAG {dag_id!r} has no runs yet.")


def instances_of(client: Client, run: Any) -> list[Any]:
    """In the order in which they started."""
    instances = client.collect("task_instances", "dags", run["dag_id"], "dagRuns", run["dag_run_id"], "taskInstances")
    return sorted(instances, key=lambda each: (each["start_date"] is None, each["start_date"] or ""))


def list_runs(arguments: Namespace) -> None:
    if arguments.run_id:
        return _show_run(arguments)
    with connect(arguments) as client:
        path = "dags", arguments.dag_id or "~", "dagRuns"
        runs = client.collect("dag_runs", *path, most=arguments.limit, order_by="-id", state=arguments.state)
    runs.reverse()
    if arguments.json:
        return print_json(runs)
    rows = [[run["dag_id"], run["dag_run_id"], *_progress(run), run["reason"] or run["cause"]] for run in runs]
    print(table(["DAG", "RUN", "STATE", "STARTED", "TOOK", "WHY"], rows) if rows else "There are no such runs yet.")


def _show_run(arguments: Namespace) -> None:
    with connect(arguments) as client:
        run = find_run(client, arguments.dag_id, arguments.run_id)
        instances = instances_of(client, run)
    if arguments.json:
        return print_json(run | {"task_instances": instances})
    print(f"{run['dag_id']} {run['dag_run_id']}: {run['state']}, caused by {run['cause']}\n")
    rows = [[each["task_id"], *_progress(each), each["try_number"], each["reason"]] for each in instances]
    print(table(["TASK", "STATE", "STARTED", "TOOK", "TRIES", "WHY"], rows))


def _progress(item: dict[str, Any]) -> list[str]:
    return [item["state"] or "waiting", local_time(item["start_date"]), elapsed(item["start_date"], item["end_date"])]
