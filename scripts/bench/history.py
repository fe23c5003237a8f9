"""A long history, made by copying the rows that real runs have left in the store of a stopped server."""

import sqlite3
from contextlib import closing

_NUMBERED = ["events", "deliveries", "runs", "run_changes", "attempts"]
_TABLES = [*_NUMBERED, "run_events", "task_instances"]
_REFERENCES = {"run": "runs", "event_id": "events", "after_event": "events"}
_HOUR = 3600 * 10**6


def multiply(home, times):
    """Each copy lies an hour before the last, and has ids of its own."""
    with closing(sqlite3.connect(next(home.glob("*.db")))) as db, db:
        db.execute("PRAGMA cache_size = -500000")
        db.execute("CREATE TEMP TABLE copies (copy INTEGER PRIMARY KEY)")
        db.executemany("INSERT INTO copies VALUES (?)", [(copy,) for copy in range(1, times)])
        last_ids = {table: db.execute(f"SELECT max(id) FROM {table}").fetchone()[0] for table in _NUMBERED}
        for table in _TABLES:
            db.execute(f"CREATE TEMP TABLE real_{table} AS SELECT * FROM {table}")
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(_copied(table, column, last_ids) for column in columns)
            db.execute(f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN real_{table}")


def _copied(table, column, last_ids):
    if owner := table if column == "id" else _REFERENCES.get(column):
        return f"{column} + copy * {last_ids[owner]}"
    if column.endswith("run_id"):
        return f"{column} || '_' || copy"
    if column.endswith("_at") or column in ("timestamp", "logical_date"):
        return f"{column} - copy * {_HOUR}"
    return f'"{column}"'
