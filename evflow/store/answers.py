"""Answers to the core's questions about history."""

import os
import sqlite3
from typing import Any

from evflow.core.history import EarlierPost, FingerprintsSeen, PostWithKey, Question, RunWithDate, RunWithId
from evflow.core.records import IdempotencyKey, Run
from evflow.store.queries import Listing, find_run, list_events
from evflow.store.tables import select_one


def answer(db: sqlite3.Connection, question: Question[Any]) -> Any:
    match question:
        case PostWithKey(key):
            return _earlier_post(db, key)
        case RunWithId(dag_id, run_id):
            return find_run(db, dag_id, run_id)
        case RunWithDate(dag_id, date):
            return select_one(db, Run, "WHERE dag_id = ? AND logical_date = ?", dag_id, date)
        case FingerprintsSeen(path):
            return dict(db.execute("SELECT dag_id, fingerprint FROM seen_files WHERE path = ?", [os.fsencode(path)]))
    raise AssertionError(f"no answer to {question}")


def _earlier_post(db: sqlite3.Connection, key: str) -> EarlierPost | None:
    used = select_one(db, IdempotencyKey, "WHERE key = ?", key)
    if used is None:
        return None
    (detail,), _ = list_events(db, Listing("id", conditions=[("id = ?", used.event_id)]))
    return EarlierPost(used.request_hash, detail)
