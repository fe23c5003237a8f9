"""The hooks and the transfer, in this process, against real databases."""

import io
import pickle
import sys
import tracemalloc
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import pandas
import pendulum
import psycopg
import psycopg2.errors
import psycopg2.extras
import pytest

from evflow.exceptions import EvflowError
from evflow.hooks.base import BaseHook
from evflow.hooks.mysql import MySqlHook
from evflow.hooks.postgres import PostgresHook
from evflow.hooks.sql import fetch_all_handler
from evflow.operators.generic_transfer import GenericTransfer
from support.databases import PASSWORD

pytestmark = pytest.mark.xdist_group("databases")
on_each = pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])


@pytest.fixture
def use(request, monkeypatch):
    """The database and its hook, with an empty table `items`. The connection has the kind's name."""

    def use(kind, extra=""):
        database = request.getfixturevalue(kind)
        database.query("DROP TABLE IF EXISTS items")
        database.query("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT)")
        monkeypatch.setenv(f"EVFLOW_CONN_{kind.upper()}", database.uri() + extra)
        return database, BaseHook.get_hook(kind)

    return use


@on_each
def test_running_statements(use, kind):
    database, hook = use(kind)
    hook.run(f"INSERT INTO items VALUES (1, {database.mark})", parameters=["it's 100% ✓"])
    assert hook.get_records("SELECT * FROM items WHERE name LIKE 'it%'") == [(1, "it's 100% ✓")]
    assert hook.get_first("SELECT name FROM items WHERE id = 2") is None
    script = "INSERT INTO items VALUES (2, 'a;b'); -- c;\r\nSELECT name FROM items WHERE id = 2;\r\n-- the end\r\n"
    assert hook.run(script, handler=fetch_all_handler, split_statements=True, return_last=False) == [None, [("a;b",)]]
    assert hook.last_description[0][0] == "name"
    for autocommit, left in [(False, 2), (True, 0)]:
        with pytest.raises(Exception, match="nowhere"):
            hook.run(["DELETE FROM items", "SELECT * FROM nowhere"], autocommit)
        assert database.query("SELECT count(*) FROM items") == [(left,)]
    assert hook.test_connection()[0]


def test_sqlite_says_how_to_run_several_statements(use):
    with pytest.raises(Exception, match="Pass split_statements=True"):
        use("sqlite")[1].run("SELECT 1; SELECT 2")


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_text_of_several_statements_is_one_transaction(use, kind):
    database, hook = use(kind)
    hook.run("INSERT INTO items VALUES (%s, 'a'); INSERT INTO items VALUES (%s, 'b');\n", parameters=[1, 2])
    with pytest.raises(Exception, match="nowhere"):
        hook.run("DELETE FROM items; DELETE FROM nowhere")
    assert database.query("SELECT count(*) FROM items") == [(2,)]


@on_each
def test_inserting_rows(use, kind):
    database, hook = use(kind)
    hook.insert_rows("items", ((number, None) for number in range(5)), commit_every=2)
    hook.insert_rows("items", [("new", 4), ("more", 5)], ["name", "id"], replace=True)
    assert database.query("SELECT * FROM items WHERE id > 2 ORDER BY id") == [(3, None), (4, "new"), (5, "more")]
    with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
        hook.insert_rows("items", [(number, "") for number in [*range(10, 1500), 0]], commit_every=0)
    assert database.query("SELECT count(*) FROM items") == [(6,)]


@on_each
def test_pandas_and_sqlalchemy(use, kind):
    database, hook = use(kind)
    engine = hook.get_sqlalchemy_engine()
    pandas.DataFrame({"id": [1, 2], "name": ["a", "é"]}).to_sql("items", engine, if_exists="append", index=False)
    engine.dispose()
    frame = hook.get_pandas_df(f"SELECT * FROM items WHERE id > {database.mark}", [1])
    assert frame.to_dict("records") == [{"id": 2, "name": "é"}]
    assert [len(each) for each in hook.get_pandas_df_by_chunks("SELECT * FROM items", chunksize=1)] == [1, 1]


def test_code_written_for_psycopg2(use):
    database, hook = use("postgres")
    with closing(hook.get_conn()) as conn:
        with conn, conn.cursor() as cursor:
            psycopg2.extras.execute_values(cursor, "INSERT INTO items VALUES %s", [(1, "é%"), (2, None)])
            cursor.copy_from(io.StringIO("3,c\n"), "items", sep=",", columns=["id", "name"])
        assert database.query("SELECT count(*) FROM items") == [(3,)]
        cursor = conn.cursor(cursor_factory=psycopg2.extras.RealDictCursor)
        cursor.execute("SET TIME ZONE %s; SELECT * FROM items WHERE id IN %s ORDER BY id", ["UTC", (1, 3)])
        assert cursor.fetchall() == [{"id": 1, "name": "é%"}, {"id": 3, "name": "c"}]
        cursor = conn.cursor(cursor_factory=psycopg2.extras.DictCursor)
        row = cursor.execute("SELECT * FROM items WHERE id = 3").fetchone()
        assert (row[0], row["name"], dict(row)) == (3, "c", {"id": 3, "name": "c"})
        cursor.copy_expert("COPY (SELECT name FROM items WHERE id = 1) TO STDOUT", text := io.StringIO())
        assert text.getvalue() == "é%\n"
        conn.commit()
        conn.set_isolation_level(psycopg2.extensions.ISOLATION_LEVEL_AUTOCOMMIT)
        cursor.execute("VACUUM items")


def test_errors_are_caught_by_the_names_of_either_driver(use, monkeypatch):
    database, hook = use("postgres")
    hook.insert_rows("items", [(1, "a")])
    with pytest.raises(psycopg2.errors.UniqueViolation) as ours:
        hook.insert_rows("items", [(1, "b")])
    with closing(psycopg2.connect(hook.get_uri())) as conn, pytest.raises(psycopg2.IntegrityError) as theirs:
        conn.cursor().execute("INSERT INTO items VALUES (1, 'b')")
    assert (ours.value.pgcode, ours.value.pgerror) == (theirs.value.pgcode, theirs.value.pgerror)
    assert ours.value.diag.constraint_name == "items_pkey"
    assert isinstance(ours.value, psycopg.errors.UniqueViolation)
    assert str(pickle.loads(pickle.dumps(ours.value))) == str(ours.value)

    with closing(hook.get_conn()) as conn:
        cursor = conn.cursor().execute("DELETE FROM items")
        with pytest.raises(psycopg2.ProgrammingError):
            cursor.fetchall()
        with pytest.raises(psycopg2.DataError):
            cursor.copy_from(io.StringIO("x,y\n"), "items", sep=",")
        conn.rollback()
        conn.execute("CREATE TEMPORARY TABLE late (id INTEGER UNIQUE INITIALLY DEFERRED)")
        conn.execute("INSERT INTO late VALUES (1), (1)")
        with pytest.raises(psycopg2.IntegrityError):
            conn.commit()
    with pytest.raises(psycopg2.Error):
        conn.cursor()
    monkeypatch.setenv("EVFLOW_CONN_WRONG", database.uri("wrong"))
    with pytest.raises(psycopg2.OperationalError, match="password"):
        PostgresHook("wrong").get_conn()


def test_copying_files_to_and_from_postgres(use, tmp_path):
    database, hook = use("postgres")
    (file := tmp_path / "items.csv").write_bytes(b"id,name\r\n1,\xc3\xa9\r\n")
    with pytest.raises(Exception, match="nowhere"):
        hook.copy_expert("COPY nowhere TO STDOUT", file)
    hook.copy_expert("COPY items FROM STDIN CSV HEADER", file)
    with pytest.raises(FileNotFoundError):
        hook.bulk_load("items", tmp_path / "missing")
    hook.bulk_dump("items", file)
    assert file.read_text() == "1\té\n"
    database.query("DELETE FROM items")
    hook.bulk_dump("items", file)
    assert file.read_text() == ""


def test_options_of_postgres(use, monkeypatch):
    _, hook = use("postgres", "?application_name=my+etl&cursor=realdictcursor")
    assert hook.get_first("SHOW application_name") == {"application_name": "my etl"}
    other = PostgresHook(postgres_conn_id="postgres", schema="postgres", options="-c search_path=x")
    with closing(psycopg2.connect(other.get_uri())) as conn, conn.cursor() as cursor:
        cursor.execute("SELECT current_database(), current_setting('search_path')")
        assert cursor.fetchone() == ("postgres", "x")
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    engine = hook.get_sqlalchemy_engine()
    assert (engine.driver, pandas.read_sql("SHOW application_name", engine).iloc[0, 0]) == ("psycopg", "my etl")
    engine.dispose()


def test_options_of_sqlite(use):
    _, hook = use("sqlite", "?mode=ro")
    with pytest.raises(Exception, match="readonly"):
        hook.run("INSERT INTO items VALUES (1, 'a')")
    with pytest.raises(Exception, match="readonly"), hook.get_sqlalchemy_engine().begin() as conn:
        conn.exec_driver_sql("INSERT INTO items VALUES (1, 'a')")


def test_options_of_mysql(use, tmp_path):
    database, hook = use("mysql")
    (file := tmp_path / "items.tsv").write_text("1\ta\n")
    with pytest.raises(EvflowError, match="local_infile=True"):
        hook.bulk_load("items", file)
    MySqlHook("mysql", local_infile=True).bulk_load("items", file)
    hook.insert_rows("items", [(2, pendulum.datetime(2026, 1, 31, 10))])
    assert database.query("SELECT name FROM items") == [("a",), ("2026-01-31 10:00:00",)]
    assert use("mysql", "?connect_timeout=1")[1].get_first("SELECT SLEEP(1.2)") == (0,)
    works, message = use("mysql", "?ssl_mode=required")[1].test_connection()
    assert not works and "SSL" in message


@pytest.mark.parametrize(
    ("kind", "module", "package"), [("postgres", "psycopg", "binary"), ("mysql", "pymysql", "rsa")]
)
def test_a_missing_driver_is_named(monkeypatch, kind, module, package):
    monkeypatch.setenv("EVFLOW_CONN_DB", f"{kind}://127.0.0.1:1")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(EvflowError, match=rf"is not installed.* -m pip install '{module}\[{package}\]'"):
        BaseHook.get_hook("db").get_conn()


def transfer(source, destination, sql, table="items", **options):
    ends = {"source_conn_id": source, "destination_conn_id": destination}
    GenericTransfer(task_id="copy", sql=sql, destination_table=table, **ends, **options).execute({})


@on_each
def test_a_transfer_within_one_table_loses_nothing(use, kind):
    database, hook = use(kind)
    hook.insert_rows("items", [(number, "a") for number in range(5)])
    with pytest.raises(Exception, match="nowhere"):
        transfer(kind, kind, "SELECT * FROM nowhere", preoperator="DELETE FROM items")
    transfer(kind, kind, "SELECT id + 10, name FROM items;", preoperator="DELETE FROM items", page_size=2)
    assert database.query("SELECT id FROM items ORDER BY id") == [(number,) for number in range(10, 15)]
    transfer(kind, kind, "SELECT id FROM items", rows_processor=lambda rows, **_: [(len(rows), "rows")])
    assert database.query("SELECT id FROM items WHERE name = 'rows'") == [(5,)]


def test_a_transfer_keeps_types_and_holds_one_batch(use):
    (mysql, _), (sqlite, _), _ = use("mysql"), use("sqlite"), use("postgres")
    mysql.query("CREATE TABLE typed (d DATE, t DATETIME, n DECIMAL(5, 2), b BLOB, j JSON)")
    cells = "date '2026-01-31', timestamp '2026-01-31 10:00', 1.50, '\\x00ff'::bytea, '[1, {\"a\": 2}]'::jsonb"
    transfer("postgres", "mysql", f"SELECT {cells}", "typed")
    row = date(2026, 1, 31), datetime(2026, 1, 31, 10), Decimal("1.50"), b"\0\xff", '[1, {"a": 2}]'
    assert mysql.query("SELECT * FROM typed") == [row]
    tracemalloc.start()
    try:
        transfer("mysql", "sqlite", "SELECT seq, repeat('x', 1000) FROM seq_1_to_15000")
        transfer("postgres", "sqlite", "SELECT -n, repeat('x', 1000) FROM generate_series(1, 15000) n")
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()
    assert sqlite.query("SELECT count(*) FROM items") == [(30_000,)]


def test_the_command_that_tests_connections(project, postgres, mysql):
    project.write(
        "plugins/vault/hook.py",
        """
        from airflow.hooks.base import BaseHook
        class VaultHook(BaseHook):
            conn_type = "my-vault"
            def __init__(self, conn_id):
                self.password = self.get_connection(conn_id).password
            def test_connection(self):
                return False, f"{self.password} has expired"
        """,
    )
    project.cli("connections", "add", "shop", "--conn-uri", postgres.uri())
    assert project.cli("connections", "test", "shop") == "The connection shop works.\n"
    assert project.cli("connections", "test", "fs_default") == "The connection fs_default works.\n"
    for uri, cause in [
        (mysql.uri(password=f"{PASSWORD}!"), "Access denied for user 'etl'"),
        ("my-vault://:hunter2@", "does not work: *** has expired"),
        ("postgre://", "No hook serves connections of the type 'postgre'. Did you mean 'postgres'?"),
        ("postgresql+psycopg2://", "Did you mean 'postgres'?"),
        ("mariadb://", "Did you mean 'mysql'?"),
        ("sqlite://shpo.db", f"There is no file {project / 'shpo.db'}."),
        ("fs:///data", "Its folder belongs in the extra"),
    ]:
        assert cause in project.cli("connections", "test", "other", code=1, EVFLOW_CONN_OTHER=uri)
