"""The sensors' connections, without a server around them."""

import asyncio
import os
import signal
import threading

import pytest

from evflow.connections import forms, mysql, postgres
from evflow.waits import sql_pool, sql_readers
from support.project import until

pytestmark = pytest.mark.xdist_group("databases")


def pool_for(database):
    is_postgres = database.conn_type == "postgres"
    module, kind = (postgres, sql_readers.PostgresReader) if is_postgres else (mysql, sql_readers.MySqlReader)
    return sql_pool.Pool(lambda: kind(module.options_of(forms.from_uri("db", database.uri()))))


@pytest.mark.parametrize(
    ("kind", "identify", "kill", "endless"),
    [
        ("postgres", "pg_backend_pid()", "SELECT pg_terminate_backend({}, 9000)", "generate_series(1, 10000000000)"),
        ("mysql", "connection_id()", "KILL {}", "seq FROM seq_1_to_10000000000"),
    ],
)
async def test_connections_are_shared_replaced_and_closed(request, monkeypatch, kind, identify, kill, endless):
    pool = pool_for(database := request.getfixturevalue(kind))
    first = await pool.first_row(f"SELECT {identify}", ())
    assert await pool.first_row(f"SELECT {endless}", ()) == (1,)
    assert await pool.first_row(f"SELECT {identify}", ()) == first
    database.query(kill.format(*first))
    monkeypatch.setattr(sql_pool, "_IDLE_S", 0.05)
    assert await pool.first_row(f"SELECT {identify}", ()) != first
    await asyncio.to_thread(until, lambda: not database.sessions())


async def test_a_query_on_a_frozen_database_leaves_no_thread(postgres, monkeypatch):
    monkeypatch.setattr(sql_pool, "_CANCELLATIONS", 1)
    pool = pool_for(postgres)
    (pid,) = await pool.first_row("SELECT pg_backend_pid()", ())
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pool.first_row("SELECT 1", ()), 0.1)
        await asyncio.to_thread(until, lambda: all(each.name != "evflow-sql" for each in threading.enumerate()))
    finally:
        os.kill(pid, signal.SIGCONT)
