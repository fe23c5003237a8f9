"""`dags show`."""

from argparse import Namespace
from graphlib import TopologicalSorter
from typing import Any

from evflow.cli.client import connect
from evflow.cli.output import print_json, table


def show(arguments: Namespace) -> None:
    with connect(arguments) as client:
        dag = client.call("GET", "dags", arguments.dag_id)
        tasks = client.call("GET", "dags", arguments.dag_id, "tasks")["tasks"]
    if arguments.json:
        return print_json(tasks)
    print(_as_dot(dag, tasks) if arguments.dot else _as_text(dag, tasks))


def _as_text(dag: Any, tasks: list[Any]) -> str:
    """A task's step is one more than that of the last task that it waits for."""
    by_id, order = {task["task_id"]: task for task in tasks}, TopologicalSorter[str]()
    for task in tasks:
        order.add(task["task_id"])
        for later in task["downstream_task_ids"]:
            order.add(later, task["task_id"])
    order.prepare()
    rows = []
    for step, task_ids in enumerate(iter(order.get_ready, ()), 1):
        for task in map(by_id.__getitem__, sorted(task_ids)):
            first, *others = [f"-> {later}{_label(task, later)}" for later in task["downstream_task_ids"]] or [""]
            rows.append([step, task["task_id"], first, ", ".join(_traits(task))])
            rows += [[None, None, other, None] for other in others]
        order.done(*task_ids)
    graph = table(["STEP", "TASK", "THEN", "KIND"], rows) if rows else "It has no tasks."
    return f"{dag['dag_id']}: {dag['timetable_description']}\n\n{graph}"


def _label(task: Any, later: str) -> str:
    return f" ({task['edge_labels'][later]})" if later in task["edge_labels"] else ""


def _traits(task: Any) -> list[str]:
    kinds = [kind for kind in ("mapped", "setup", "teardown") if task[f"is_{kind}"]]
    rule = [] if task["trigger_rule"] == "all_success" or task["is_teardown"] else [task["trigger_rule"]]
    return [task["operator_name"], *kinds, *rule, *(f"updates {uri}" for uri in task["outlets"])]


def _as_dot(dag: Any, tasks: list[Any]) -> str:
    lines = ["rankdir=LR", "node [shape=box, style=rounded]"]
    for task in tasks:
        name, text = _quoted(task["task_id"]), "\n".join([task["task_display_name"], *_traits(task)])
        lines.append(f"{name} [label={_quoted(text)}]")
        for later in task["downstream_task_ids"]:
            label = task["edge_labels"].get(later)
            lines.append(f"{name} -> {_quoted(later)}" + (f" [label={_quoted(label)}]" if label else ""))
    return f"digraph {_quoted(dag['dag_id'])} {{\n" + "".join(f"  {line};\n" for line in lines) + "}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
