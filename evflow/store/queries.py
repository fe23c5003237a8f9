"""What the routes, the workers and the file watches read."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from evflow.core.history import EventDetail
from evflow.core.instants import Instant
from evflow.core.records import Attempt, Delivery, Event, Run, SeenFile, TaskInstance, XCom
from evflow.core.specs import Graph, TaskSpec
from evflow.core.states import Outcome
from evflow.store.tables import TABLES, Kind, select, select_one

_ANY_OF = "IN (SELECT value FROM json_each(?))"


@dataclass
class Listing:
    """One page of rows. The SQL in it is the program's own; users' values travel as parameters."""

    order: str
    limit: int = -1
    offset: int = 0
    conditions: list[tuple[str, Any]] = field(default_factory=list)

    def where(self, condition: str, value: Any) -> None:
        """A value of None adds no condition."""
        if value is not None:
            self.conditions.append((condition, value))

    def where_any(self, column: str, values: list[str]) -> None:
        self.where(f"{column} {_ANY_OF}", json.dumps(values) if values else None)


def _page(db: sqlite3.Connection, kind: type[Kind], listing: Listing, join: str = "") -> tuple[list[Kind], int]:
    rest = f"{join} WHERE {' AND '.join(condition for condition, _ in listing.conditions) or 'TRUE'}"
    values = [value for _, value in listing.conditions]
    (total,) = db.execute(f"SELECT count(*) FROM {TABLES[kind].name} {rest}", values).fetchone()
    order = f"ORDER BY {listing.order} LIMIT ? OFFSET ?"
    return select(db, kind, f"{rest} {order}", *values, listing.limit, listing.offset), total


def _ids(values: Iterable[int | str]) -> str:
    return json.dumps(list(values))


def find_run(db: sqlite3.Connection, dag_id: str, run_id: str) -> Run | None:
    return select_one(db, Run, "WHERE dag_id = ? AND run_id = ?", dag_id, run_id)


def run_before(db: sqlite3.Connection, dag_id: str, date: Instant, condition: str) -> Run | None:
    rest = f"WHERE dag_id = ? AND logical_date < ? AND {condition} ORDER BY logical_date DESC"
    return select_one(db, Run, rest, dag_id, date)


def find_resource(db: sqlite3.Connection, kind: type[Kind], key: str) -> Kind | None:
    return select_one(db, kind, "WHERE key = ?", key)


def list_runs(db: sqlite3.Connection, listing: Listing) -> tuple[list[Run], int]:
    return _page(db, Run, listing)


def list_events(db: sqlite3.Connection, listing: Listing) -> tuple[list[EventDetail], int]:
    events, total = _page(db, Event, listing)
    deliveries = defaultdict(list)
    for delivery in select(db, Delivery, f"WHERE event_id {_ANY_OF} ORDER BY id", _ids(event.id for event in events)):
        deliveries[delivery.event_id].append(delivery)
    return [EventDetail(event, deliveries[event.id], _runs_of(db, deliveries[event.id])) for event in events], total


def _runs_of(db: sqlite3.Connection, deliveries: list[Delivery]) -> list[Run]:
    return [run for each in deliveries if each.run_id and (run := find_run(db, each.dag_id, each.run_id))]


@dataclass
class InstanceDetail:
    instance: TaskInstance
    run: Run
    spec: TaskSpec


def list_instances(db: sqlite3.Connection, listing: Listing) -> tuple[list[InstanceDetail], int]:
    instances, total = _page(db, TaskInstance, listing, "JOIN runs ON runs.id = task_instances.run")
    runs = {run.id: run for run in select(db, Run, f"WHERE id {_ANY_OF}", _ids({each.run for each in instances}))}
    graph_ids = _ids({run.graph_id for run in runs.values()})
    tasks = {graph.id: graph.tasks for graph in select(db, Graph, f"WHERE id {_ANY_OF}", graph_ids)}
    return [
        InstanceDetail(each, runs[each.run], tasks[runs[each.run].graph_id].get(each.task_id) or TaskSpec(each.task_id))
        for each in instances
    ], total


def find_attempt(db: sqlite3.Connection, run: int, task_id: str, map_index: int, try_number: int) -> Attempt | None:
    rest = "WHERE run = ? AND task_id = ? AND map_index = ? AND try_number = ? AND outcome IS NOT ? ORDER BY id DESC"
    return select_one(db, Attempt, rest, run, task_id, map_index, try_number, Outcome.UNSTARTED)


def list_xcoms(db: sqlite3.Connection, listing: Listing) -> tuple[list[XCom], int]:
    return _page(db, XCom, listing)


def seen_stamps(db: sqlite3.Connection, dag_ids: list[str]) -> dict[str, str | None]:
    """Each file that one of the DAGs has seen, with its stamp if they have all seen the same."""
    stamps = defaultdict(list)
    for seen in select(db, SeenFile, f"WHERE NOT has_vanished AND dag_id {_ANY_OF}", _ids(dag_ids)):
        stamps[seen.path].append(seen.stamp)
    return {path: each[0] if each.count(each[0]) == len(dag_ids) else None for path, each in stamps.items()}
