"""Values that tasks hand to each other, as tagged JSON. Nothing is ever pickled."""

import base64
import json
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from evflow.core.instants import to_duration
from evflow.core.plain import Json
from evflow.exceptions import EvflowError

MAX_VALUE_BYTES = 16 * 2**20

_TAG = "$type"
# A datetime is also a date, so order matters.
_TAGGED: dict[str, tuple[type, Callable[[Any], Json], Callable[[Json], Any]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, to_duration, lambda micros: timedelta(microseconds=micros)),
    "decimal": (Decimal, str, Decimal),
    "float": (float, str, float),  # only NaN and the infinities, which JSON lacks
    "uuid": (UUID, str, UUID),
    "path": (PurePath, str, Path),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "set": (set, lambda items: _plain(list(items)), lambda items: set(map(_hashable, items))),
    "frozenset": (frozenset, lambda items: _plain(list(items)), lambda items: frozenset(map(_hashable, items))),
}
_BUILDERS: dict[str, Callable[[Json], Any]] = {tag: build for tag, (_, _, build) in _TAGGED.items()} | {
    "tuple": tuple,
    "dict": dict,
    # Imported late, as the server only passes values on.
    "pendulum": lambda text: import_module("pendulum").instance(datetime.fromisoformat(text), None),
}


def encode(value: object) -> str:
    """As in Airflow, dict keys become strings, and only an outermost tuple stays one."""
    try:
        data = _plain(value)
        text = json.dumps({_TAG: "tuple", "value": data} if isinstance(value, tuple) else data, separators=(",", ":"))
    except RecursionError:
        raise EvflowError("The value contains itself or is nested too deeply to be passed between tasks.") from None
    if len(text) > MAX_VALUE_BYTES:
        raise EvflowError(
            f"The value takes {len(text):,} bytes as JSON and the limit is {MAX_VALUE_BYTES:,}. "
            "Write the data to a file or a table, and pass on where it is."
        )
    return text


def decode(text: str) -> Any:
    return json.loads(text, object_hook=lambda data: _BUILDERS[data[_TAG]](data["value"]) if _TAG in data else data)


def decode_untagged(text: str) -> Json:
    """The nearest plain JSON, for clients that do not know the tags."""

    def untag(data: dict[str, Json]) -> Json:
        if _TAG not in data:
            return data
        return dict(data["value"]) if data[_TAG] == "dict" else data["value"]

    return json.loads(text, object_hook=untag)


def items_of(value: Any) -> list[Any]:
    """What mapping over the value gives. Processes must agree on each index, and a set's own order differs."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=_rank)
    return list(value.items() if isinstance(value, dict) else value or ())


def _rank(item: Any) -> tuple[str, Any]:
    kind = type(item).__name__
    if isinstance(item, frozenset | tuple):
        return kind, [_rank(each) for each in items_of(item)]
    return kind, item if isinstance(item, int | str) else repr(item)


def _plain(value: object) -> Json:
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        members = {_key(key): _plain(item) for key, item in value.items()}
        return {_TAG: "dict", "value": list(members.items())} if _TAG in members else members
    if isinstance(value, datetime) and type(value).__module__.startswith("pendulum"):
        return {_TAG: "pendulum", "value": value.isoformat()}
    for tag, (kind, flatten, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {_TAG: tag, "value": flatten(value)}
    if type(value).__module__ == "ipaddress":  # PostgreSQL's inet and cidr, which Airflow's driver gives as text
        return str(value)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return _plain(value.tolist())
    raise EvflowError(
        f"A value of type {type(value).__name__} cannot be passed between tasks. Use what JSON has, dates, decimals, "
        "sets, paths or bytes; or write the data to a file or a table, and pass on where it is."
    )


def _key(key: object) -> str:
    if isinstance(key, str):
        return key
    if key is None or isinstance(key, int | float):
        return json.dumps(key)
    raise EvflowError(f"A dict with keys of type {type(key).__name__} cannot be passed between tasks. Use strings.")


def _hashable(item: Any) -> Any:
    return tuple(map(_hashable, item)) if isinstance(item, list) else item
