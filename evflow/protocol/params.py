"""Checking a run's conf against a DAG's params, which are described in JSON Schema."""

import ipaddress
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from evflow.core.plain import Json

_TYPES: dict[str, Callable[[Any], bool]] = {
    "null": lambda value: value is None,
    "boolean": lambda value: isinstance(value, bool),
    "string": lambda value: isinstance(value, str),
    "number": lambda value: isinstance(value, int | float) and not isinstance(value, bool),
    "integer": lambda value: _TYPES["number"](value) and value % 1 == 0,
    "array": lambda value: isinstance(value, list | tuple),
    "object": lambda value: isinstance(value, dict),
}
# Each gives something false, or raises ValueError, for text that is not in the format. Other formats are only hints.
_FORMATS: dict[str, Callable[[str], object]] = {
    "date": date.fromisoformat,
    "date-time": lambda text: datetime.fromisoformat(text.upper()) and ":" in text,
    "time": lambda text: time.fromisoformat(text.upper()),
    "email": lambda text: "@" in text,
    "idn-email": lambda text: "@" in text,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "uuid": UUID,
}
# The type that a keyword applies to, its test of a value against its argument, and what it demands in words.
_RULES: dict[str, tuple[str, Callable[[Any, Any], object], str]] = {
    "minimum": ("number", operator.ge, "be at least {}"),
    "maximum": ("number", operator.le, "be at most {}"),
    "exclusiveMinimum": ("number", operator.gt, "be more than {}"),
    "exclusiveMaximum": ("number", operator.lt, "be less than {}"),
    "multipleOf": ("number", lambda value, step: Decimal(str(value)) % Decimal(str(step)) == 0, "be a multiple of {}"),
    "minLength": ("string", lambda value, least: len(value) >= least, "have at least {} characters"),
    "maxLength": ("string", lambda value, most: len(value) <= most, "have at most {} characters"),
    "pattern": ("string", lambda value, pattern: re.search(pattern, value), "match {!r}"),
    "format": ("string", lambda value, name: name not in _FORMATS or _FORMATS[name](value), "be in the format {}"),
    "minItems": ("array", lambda value, least: len(value) >= least, "have at least {} items"),
    "maxItems": ("array", lambda value, most: len(value) <= most, "have at most {} items"),
    "uniqueItems": ("array", lambda value, on: not on or len(set(map(repr, value))) == len(value), "repeat no item"),
    "required": ("object", lambda value, keys: value.keys() >= set(keys), "have the keys {}"),
    "enum": ("", lambda value, choices: value in choices, "be one of {}"),
    "const": ("", operator.eq, "be {!r}"),
    "anyOf": ("", lambda value, schemas: _fitting(value, schemas) > 0, "fit one of {}"),
    "oneOf": ("", lambda value, schemas: _fitting(value, schemas) == 1, "fit exactly one of {}"),
    "allOf": ("", lambda value, schemas: _fitting(value, schemas) == len(schemas), "fit all of {}"),
    "not": ("", lambda value, schema: _fitting(value, [schema]) == 0, "not fit {}"),
}
UNCHECKED_KEYWORDS = frozenset(
    {"$ref", "if", "contains", "prefixItems", "patternProperties", "propertyNames", "dependentRequired"}
    | {"minProperties", "maxProperties"}
)


def check_conf(params: Mapping[str, Json], conf: Mapping[str, Json]) -> None:
    """`params` are as in DagSpec. Raises ValueError, naming the param."""
    for name, param in params.items():
        if name in conf:
            check_value(f"The param {name!r}", conf[name], param["schema"])
        elif "value" not in param:
            raise ValueError(f"The param {name!r} has no default, so the run's conf must give it a value.")


def check_value(what: str, value: Any, schema: Json) -> None:
    for fault in _faults(what, value, schema):
        raise ValueError(fault)


def _fitting(value: Any, schemas: list[Json]) -> int:
    return sum(not any(_faults("it", value, schema)) for schema in schemas)


def _faults(what: str, value: Any, schema: Json) -> Iterator[str]:
    if not isinstance(schema, dict):
        yield from [f"{what} is not allowed."] if schema is False else []
        return
    types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if types and not any(name in _TYPES and _TYPES[name](value) for name in types):
        yield f"{what} must be of type {' or '.join(types)}, not {value!r:.100}."
    for keyword, (applies_to, test, demand) in _RULES.items():
        if keyword in schema and (not applies_to or _TYPES[applies_to](value)):
            try:
                passes = test(value, schema[keyword])
            except (ValueError, TypeError, ArithmeticError, re.error):
                passes = False
            if not passes:
                yield f"{what} must {demand.format(schema[keyword])}, but is {value!r:.100}."
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _faults(f"{what}[{index}]", item, schema.get("items"))
    if isinstance(value, dict):
        for key, item in value.items():
            inner = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
            yield from _faults(f"{what}[{key!r}]", item, inner)
