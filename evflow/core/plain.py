"""Dataclasses to JSON and back, guided by their type hints."""

import json
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

Json = Any
Builder = Callable[[Json], Any]

# ASCII output keeps file names that are not valid Unicode storable.
dumps = json.JSONEncoder(default=vars, separators=(",", ":")).encode


@cache
def builder(hint: Any) -> Builder | None:
    """The function that turns decoded JSON into `hint`, or None if the JSON already is one."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType and len(arguments) == 2 and arguments[1] is NoneType:
        inner = builder(arguments[0])
        return inner and (lambda data: None if data is None else inner(data))
    if origin is list:
        item = builder(arguments[0])
        return item and (lambda data: [item(each) for each in data])
    if origin is dict:
        value = builder(arguments[1])
        return value and (lambda data: {key: value(each) for key, each in data.items()})
    if not isinstance(hint, type):
        return None
    if is_dataclass(hint):
        nested = {name: build for name, field in get_type_hints(hint).items() if (build := builder(field))}
        return lambda data: hint(**data | {name: build(data[name]) for name, build in nested.items() if name in data})
    if issubclass(hint, tuple):
        return lambda data: hint(*data)
    return hint if hint is bool or issubclass(hint, Enum) else None


def build(hint: Any, data: Json) -> Any:
    convert = builder(hint)
    return convert(data) if convert else data
