"""The writer's backlog: how much may wait for a commit before further requests to write are turned away."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from aiohttp import web

from evflow.core.refusals import Overloaded
from evflow.web.reading import BODY_BYTES, Values

MAX_WAITING_ITEMS = 20_000
MAX_WAITING_BYTES = 64 * 2**20


@dataclass
class Intake:
    items: int = 0
    size: int = 0


INTAKE = web.AppKey("intake", Intake)


@contextmanager
def admitted(request: web.Request, body: Values) -> Iterator[None]:
    """For as long as the request is being handled. Each event of a batch counts as an item."""
    if request.method == "GET":
        yield
        return
    intake, items, size = request.app[INTAKE], len(body.get("events", ())) or 1, request.get(BODY_BYTES, 0)
    if intake.items + items > MAX_WAITING_ITEMS or intake.size + size > MAX_WAITING_BYTES:
        raise Overloaded("Requests are coming faster than the server can store them. Nothing was stored; try again.")
    intake.items += items
    intake.size += size
    try:
        yield
    finally:
        intake.items -= items
        intake.size -= size
