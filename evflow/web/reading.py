"""Strict readers for what clients send. Each fault is a 4xx that names its cause."""

import json
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from aiohttp import web

from evflow.core.instants import Instant, to_instant
from evflow.core.names import clean_label, did_you_mean
from evflow.core.plain import Json
from evflow.protocol.documents import MAX_DEPTH, MAX_DOCUMENT_BYTES, check_json
from evflow.store.queries import Listing
from evflow.web.http import Problem

Value = TypeVar("Value")

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
_LARGEST_INTEGER = 2**63 - 1
_JSON_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "true or false", type(None): "null"}


def _refuse_unknown(what: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint = did_you_mean(name, known) or f" Known are: {', '.join(known) or 'none'}."
            raise Problem(400, f"Unknown {what} {name[:100]!r}.{hint}")


def _json_name(kind: type) -> str:
    return _JSON_NAMES.get(kind, "a number")


def _without_repeats(members: list[tuple[str, Json]]) -> dict[str, Json]:
    unique: dict[str, Json] = {}
    for key, value in members:
        if key in unique:
            raise ValueError(f"the key {key[:100]!r} appears twice")
        unique[key] = value
    return unique


def read_instant(name: str, text: str) -> Instant:
    """ISO 8601, in UTC unless it has an offset."""
    # In a query string, an offset's unescaped + arrives as a space.
    spelling = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text.strip().upper())
    try:
        moment = datetime.fromisoformat(spelling)
    except ValueError:
        raise Problem(
            400, f"{name} must be a date like 2026-01-31 or 2026-01-31T06:00:00Z, not {text[:100]!r}."
        ) from None
    if not 1900 <= moment.year <= 9000:
        raise Problem(400, f"{name} must lie between the years 1900 and 9000, not in {moment.year}.")
    return to_instant(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def read_label(name: str, text: str) -> str:
    try:
        return clean_label(name, text)
    except ValueError as error:
        raise Problem(400, f"{error}.") from None


def read_integer(name: str, text: str, least: int = 0) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", text.strip()) or not least <= int(text) <= _LARGEST_INTEGER:
        raise Problem(400, f"{name} must be a whole number of at least {least}, not {text[:100]!r}.")
    return int(text)


class Body:
    """A JSON object, whatever content type it was sent under. Null counts as absent."""

    def __init__(self, members: dict[str, Json]) -> None:
        self._members = members

    @classmethod
    async def of(cls, request: web.Request, *known: str) -> "Body":
        too_large = Problem(413, f"The body is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes.")
        if (request.content_length or 0) > MAX_DOCUMENT_BYTES:
            raise too_large
        try:
            data = await request.read()
            members = json.loads(data, object_pairs_hook=_without_repeats) if data.strip() else {}
            check_json("it", members)
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        except RecursionError:
            raise Problem(400, f"The body is nested more than {MAX_DEPTH} levels deep.") from None
        except (ValueError, web.RequestPayloadError) as error:
            raise Problem(400, f"The body is not valid JSON: {error}.") from None
        if not isinstance(members, dict):
            raise Problem(400, f"The body must be a JSON object, not {_json_name(type(members))}.")
        _refuse_unknown("field", members, known)
        return cls(members)

    def get(self, name: str, kind: type[Value]) -> Value | None:
        value = self._members.get(name)
        if value is not None and not isinstance(value, kind):
            raise Problem(400, f"{name} must be {_json_name(kind)}, not {_json_name(type(value))}.")
        return value

    def require(self, name: str, kind: type[Value]) -> Value:
        if (value := self.get(name, kind)) is None:
            raise Problem(400, f"The body needs the field {name!r}, which must be {_json_name(kind)}.")
        return value

    def label(self, name: str) -> str | None:
        text = self.get(name, str)
        return None if text is None else read_label(name, text)

    def text(self, name: str, limit: int) -> str | None:
        text = self.get(name, str)
        if text is not None and (len(text) > limit or re.search("[\ud800-\udfff]", text)):
            raise Problem(400, f"{name} must be valid Unicode of at most {limit} characters.")
        return text

    def instant(self, name: str) -> Instant | None:
        text = self.get(name, str)
        return None if text is None else read_instant(name, text)


class Query:
    """A query string. An unknown parameter is refused, since ignoring a filter would give a wrong answer."""

    def __init__(self, request: web.Request, *known: str) -> None:
        _refuse_unknown("query parameter", request.query, known)
        self._query = request.query

    def text(self, name: str) -> str | None:
        return self._query.get(name)

    def texts(self, name: str) -> list[str]:
        return [part for value in self._query.getall(name, []) for part in value.split(",") if part]

    def integer(self, name: str, least: int = 0) -> int | None:
        return read_integer(name, self._query[name], least) if name in self._query else None

    def instant(self, name: str) -> Instant | None:
        return read_instant(name, self._query[name]) if name in self._query else None

    def flag(self, name: str) -> bool | None:
        if (text := self.text(name)) is not None and text.lower() not in ("true", "false"):
            raise Problem(400, f"{name} must be true or false, not {text[:100]!r}.")
        return None if text is None else text.lower() == "true"

    def choices(self, name: str, known: Collection[str]) -> list[str]:
        chosen = [text.lower() for text in self.texts(name)]
        _refuse_unknown(name, chosen, known)
        return chosen

    def listing(self, orders: Mapping[str, str], tie_break: str) -> Listing:
        """`orders` are the columns to order by, under their names in the API; the first is the default."""
        name, is_descending = self._order(orders)
        direction = " DESC" if is_descending else ""
        columns = dict.fromkeys([orders[name], *tie_break.split(", ")])
        return Listing(", ".join(column + direction for column in columns), *self._window())

    def page_of(self, items: list[dict[str, Any]], orders: Collection[str]) -> list[dict[str, Any]]:
        """The same, for what is already in memory."""
        (name, is_descending), (limit, offset) = self._order(orders), self._window()
        ordered = sorted(items, key=lambda item: (item[name] is not None, item[name]), reverse=is_descending)
        return ordered[offset : offset + limit]

    def _order(self, orders: Collection[str]) -> tuple[str, bool]:
        order = self.text("order_by") or next(iter(orders))
        _refuse_unknown("order_by", [order.removeprefix("-")], orders)
        return order.removeprefix("-"), order.startswith("-")

    def _window(self) -> tuple[int, int]:
        return min(self.integer("limit") or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE), self.integer("offset") or 0


PAGING = ("limit", "offset", "order_by")
