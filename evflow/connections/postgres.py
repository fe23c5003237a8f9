"""Opening PostgreSQL, with psycopg 3."""

from typing import Any

from evflow.connections.drivers import CONNECT_TIMEOUT_S, driver
from evflow.connections.forms import extra_of
from evflow.core.records import Connection

_NOT_FOR_LIBPQ = ("cursor", "sqlalchemy_scheme", "sqlalchemy_query")


def psycopg() -> Any:
    return driver("psycopg", "psycopg[binary]")


def options_of(connection: Connection, database: str | None = None, options: str | None = None) -> dict[str, Any]:
    """libpq's keywords. The connection's extra may hold any of them."""
    extra = extra_of(connection.extra)
    given = {
        "host": connection.host,
        "port": connection.port,
        "user": connection.login,
        "password": connection.password,
        "dbname": database or connection.schema,
        "options": options,
        "connect_timeout": CONNECT_TIMEOUT_S,
        **{name: value for name, value in extra.items() if name not in _NOT_FOR_LIBPQ},
    }
    return {name: value for name, value in given.items() if value not in (None, "") and value is not False}


def connect(options: dict[str, Any], cursor: str | None = None) -> Any:
    conninfo = psycopg().conninfo.make_conninfo(**options)
    from evflow.connections import psycopg2_style

    return psycopg2_style.connect(conninfo, cursor)
