"""What every route shares."""

import json
from typing import Any

from aiohttp import web

from evflow.core.instants import Instant, iso
from evflow.core.plain import Json
from evflow.server.server import Backend

PREFIX = "/api/v1"
BACKEND = web.AppKey("backend", Backend)


class Problem(Exception):
    """An error reply. `detail` names the cause and what to do."""

    def __init__(self, status: int, detail: str) -> None:
        self.status, self.detail = status, detail


def reply(body: Json, **options: Any) -> web.Response:
    # The line end keeps a shell's prompt off the line that curl printed.
    return web.Response(body=json.dumps(body).encode() + b"\n", **{"content_type": "application/json", **options})


def page(name: str, items: list[Json], total: int) -> web.Response:
    return reply({name: items, "total_entries": total})


def time(instant: Instant | None) -> str | None:
    return None if instant is None else iso(instant)
