"""psycopg 3 with the habits of psycopg2, for which most DAGs were written.

Parameters are merged into the SQL on the client, so they may stand anywhere and a text may hold several statements.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, wraps
from io import TextIOBase
from typing import IO, Any, Self

import psycopg
from psycopg import adapt, rows, sql
from psycopg.types.json import JsonbDumper

from evflow.connections.twins import twin
from evflow.exceptions import EvflowError

_CHUNK = 2**16
_KEPT_NOTICES = 50


def _with_psycopg2_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    """The two libraries have the same names for their errors."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except psycopg.Error as error:
            names = [kind.__name__ for kind in type(error).__mro__]
            text = f"{error.diag.severity}:  {error}\n" if error.sqlstate else None
            raise twin(error, "psycopg2.errors", *names, pgcode=error.sqlstate, pgerror=text) from None

    return call


class DictRow(list[Any]):
    """Its cells answer to both a position and a name."""

    def __init__(self, names: list[str], cells: Sequence[Any]) -> None:
        super().__init__(cells)
        self._names = names

    def __getitem__(self, key: Any) -> Any:
        return dict(self.items())[key] if isinstance(key, str) else super().__getitem__(key)

    def get(self, name: str, default: Any = None) -> Any:
        return dict(self.items()).get(name, default)

    def keys(self) -> list[str]:
        return list(self._names)

    def values(self) -> list[Any]:
        return list(self)

    def items(self) -> list[tuple[str, Any]]:
        return list(zip(self._names, self, strict=True))


def _dict_rows(cursor: Any) -> Any:
    names = [column.name for column in cursor.description or ()]
    return lambda cells: DictRow(names, cells)


_ROWS = {
    "cursor": rows.tuple_row,
    "dictcursor": _dict_rows,
    "realdictcursor": rows.dict_row,
    "namedtuplecursor": rows.namedtuple_row,
}


def _rows_like(cursor_name: str) -> Any:
    if cursor_name.lower() not in _ROWS:
        raise EvflowError(f"There is no cursor {cursor_name!r}. Use DictCursor, RealDictCursor or NamedTupleCursor.")
    return _ROWS[cursor_name.lower()]


class _TupleDumper(adapt.Dumper):
    """For `WHERE id IN %s`."""

    def dump(self, obj: Any) -> bytes:
        return self.quote(obj)

    def quote(self, obj: Any) -> bytes:
        return b"(%b)" % b", ".join(sql.Literal(item).as_bytes(self.connection) for item in obj)


class Cursor(psycopg.ClientCursor[Any]):
    fetchone = _with_psycopg2_errors(psycopg.ClientCursor.fetchone)
    fetchmany = _with_psycopg2_errors(psycopg.ClientCursor.fetchmany)
    fetchall = _with_psycopg2_errors(psycopg.ClientCursor.fetchall)

    def execute(self, query: Any, params: Any = None, *, vars: Any = None, **options: Any) -> Self:
        """Of several statements, the last one's rows are fetched."""
        super().execute(query, params or vars or None, **options)
        while self.nextset():
            pass
        return self

    def mogrify(self, query: Any, params: Any = None) -> bytes:  # type: ignore[override]
        return super().mogrify(query, params).encode(self.connection.info.encoding)

    def copy_expert(self, sql: Any, file: IO[Any], size: int = _CHUNK) -> None:
        with self.copy(sql) as copy:
            if self.pgresult and self.pgresult.status == psycopg.pq.ExecStatus.COPY_IN:
                while data := file.read(size):
                    copy.write(data)
            else:
                for row in copy:
                    file.write(str(row, self.connection.info.encoding) if isinstance(file, TextIOBase) else bytes(row))

    def copy_from(
        self,
        file: IO[Any],
        table: str,
        sep: str = "\t",
        null: str = "\\N",
        size: int = _CHUNK,
        columns: Iterable[str] | None = None,
    ) -> None:
        self.copy_expert(_copy(table, columns, "FROM STDIN", sep, null), file, size)

    def copy_to(
        self, file: IO[Any], table: str, sep: str = "\t", null: str = "\\N", columns: Iterable[str] | None = None
    ) -> None:
        self.copy_expert(_copy(table, columns, "TO STDOUT", sep, null), file)


def _copy(table: str, columns: Iterable[str] | None, direction: str, sep: str, null: str) -> sql.Composed:
    listed = sql.SQL("({})").format(sql.SQL(", ").join(map(sql.Identifier, columns))) if columns else sql.SQL("")
    form = sql.SQL("COPY {} {} {} (DELIMITER {}, NULL {})")
    return form.format(sql.Identifier(table), listed, sql.SQL(direction), sep, null)


class Connection(psycopg.Connection[Any]):
    wait = _with_psycopg2_errors(psycopg.Connection.wait)  # every exchange with the server goes through it

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Ends the transaction, and leaves the connection open."""
        if not self.closed:
            (self.rollback if kind else self.commit)()

    @cached_property
    def notices(self) -> deque[str]:
        return deque(maxlen=_KEPT_NOTICES)

    @property
    def encoding(self) -> str:
        """psycopg2's `execute_values` reads this."""
        return self.info.parameter_status("client_encoding") or "UTF8"

    @_with_psycopg2_errors
    def cursor(self, name: str | None = "", cursor_factory: type | None = None, **options: Any) -> Any:
        if cursor_factory:
            options["row_factory"] = _rows_like(cursor_factory.__name__)
        return super().cursor(name or "", **options)

    def set_session(self, *, readonly: bool | None = None, autocommit: bool | None = None) -> None:
        self.read_only = self.read_only if readonly is None else readonly
        self.autocommit = self.autocommit if autocommit is None else autocommit

    def set_isolation_level(self, value: Any) -> None:
        """A plain number is one of psycopg2's constants, which are in another order."""
        if type(value) is int:
            self.autocommit = value == 0
            value = [None, 2, 3, 4, 1][value]
        super().set_isolation_level(value)


@_with_psycopg2_errors
def connect(conninfo: str, cursor: str | None) -> Connection:
    # Nothing is prepared, so that poolers such as PgBouncer work.
    opened = Connection.connect(
        conninfo, cursor_factory=Cursor, row_factory=_rows_like(cursor or "cursor"), prepare_threshold=None
    )
    opened.adapters.register_dumper(tuple, _TupleDumper)
    opened.adapters.register_dumper(dict, JsonbDumper)
    notices = opened.notices
    opened.add_notice_handler(lambda notice: notices.append(f"{notice.severity}:  {notice.message_primary}\n"))
    return opened
