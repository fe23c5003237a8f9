"""Bringing all stored secrets under the first key, whenever the store is opened.

The one row of `encryption` is a text encrypted with the key in use. So a wrong key is found out at once, even in a home
with no secret yet, and the right one costs nothing.
"""

import sqlite3

from evflow.exceptions import EvflowError
from evflow.store import cipher
from evflow.store.tables import TABLES


def adopt_key(db: sqlite3.Connection) -> None:
    """A wrong or missing key changes nothing. If this is cut short, the next opening finishes it."""
    sample, is_scrubbed = db.execute("SELECT sample, is_scrubbed FROM encryption").fetchone() or (None, False)
    if sample is not None:
        cipher.decrypt(sample)
    if not cipher.keys():
        return
    if sample is None or cipher.decrypt_with(cipher.keys()[0], sample) is None:
        _encrypt_all(db)
    elif is_scrubbed:
        return
    _scrub(db)


def _encrypt_all(db: sqlite3.Connection) -> None:
    db.create_function("encrypt_anew", 1, lambda stored: cipher.encrypt(cipher.decrypt(stored)))
    with db:
        db.execute("BEGIN IMMEDIATE")
        for table in TABLES.values():
            for column in table.secrets:
                db.execute(f"UPDATE {table.name} SET {column} = encrypt_anew({column}) WHERE {column} IS NOT NULL")
        db.execute("REPLACE INTO encryption VALUES (1, ?, FALSE)", [cipher.encrypt("evflow")])


def _scrub(db: sqlite3.Connection) -> None:
    """Older forms, and values that were deleted long ago, are still in the file's unused space and in the WAL."""
    db.execute("VACUUM")
    is_busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise EvflowError("another program is reading it, so old copies of its secrets cannot be erased. Try again")
    db.execute("UPDATE encryption SET is_scrubbed = TRUE")
