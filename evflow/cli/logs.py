"""`logs`."""

import json
import sys
import time
from argparse import Namespace
from typing import Any

from evflow.cli.client import Client, connect
from evflow.cli.runs import find_run, instances_of
from evflow.core.names import did_you_mean
from evflow.exceptions import EvflowError

_POLL_S = 0.2
_FAILED = ("failed", "upstream_failed")
_FINISHED = (*_FAILED, "success", "skipped", "removed")


def show_logs(arguments: Namespace) -> int:
    with connect(arguments) as client:
        run = find_run(client, arguments.dag_id, arguments.run_id)
        printer = _Printer(client, arguments)
        while True:
            # The state is read before the logs, so that nothing written before the end is missed.
            run = find_run(client, arguments.dag_id, run["dag_run_id"])
            instances = _chosen(instances_of(client, run), arguments.task_id)
            state = instances[0]["state"] if arguments.task_id else run["state"]
            for instance in instances:
                printer.print_new(instance)
            if state in _FINISHED or not arguments.follow or not client.has_server:
                break
            time.sleep(_POLL_S)
    if not printer.has_printed:
        print("There is no output." if state in _FINISHED else "There is no output yet.", file=sys.stderr)
    if arguments.follow and state not in _FINISHED:
        raise EvflowError("No server is running, so there is nothing more to follow.")
    return 1 if arguments.follow and state in _FAILED else 0


def _chosen(instances: list[Any], task_id: str | None) -> list[Any]:
    chosen = [instance for instance in instances if task_id in (None, instance["task_id"])]
    if task_id and not chosen:
        hint = did_you_mean(task_id, [instance["task_id"] for instance in instances])
        raise EvflowError(f"The run has no task {task_id!r}.{hint}")
    return chosen


class _Printer:
    def __init__(self, client: Client, arguments: Namespace) -> None:
        self._client = client
        self._arguments = arguments
        self._first_tries: dict[str, int] = {}
        self._tokens: dict[tuple[str, int], str | None] = {}  # None once the log has ended
        self._last_printed: tuple[str, int] | None = None

    @property
    def has_printed(self) -> bool:
        return self._last_printed is not None

    def print_new(self, instance: dict[str, Any]) -> None:
        task_id, tries, wanted = instance["task_id"], instance["try_number"], self._arguments.try_number
        if wanted and self._arguments.task_id and not self._arguments.follow:
            tries = wanted  # so that the server says if there is no such try
        first = self._first_tries.setdefault(task_id, wanted or max(tries, 1))
        for try_number in range(first, min(tries, wanted or tries) + 1):
            path = "dags", instance["dag_id"], "dagRuns", instance["dag_run_id"], "taskInstances", task_id, "logs"
            while (token := self._tokens.get((task_id, try_number), "0")) is not None:
                piece = self._client.call("GET", *path, try_number, token=token)
                self._tokens[task_id, try_number] = None if piece["ended"] else piece["continuation_token"]
                if not piece["content"]:
                    break
                self._print(task_id, try_number, piece["content"])

    def _print(self, task_id: str, try_number: int, content: str) -> None:
        if self._arguments.json:
            print(json.dumps({"task_id": task_id, "try_number": try_number, "content": content}), flush=True)
        else:
            if not self._arguments.task_id and self._last_printed != (task_id, try_number):
                print(f"==> {task_id}, try {try_number} <==")
            print(content, end="", flush=True)
        self._last_printed = task_id, try_number
