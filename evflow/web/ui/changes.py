"""Tells a page when to draw itself anew. It asks only once it has drawn, so a busy server is asked less often."""

import asyncio
from contextlib import suppress

from evflow.core.plain import Json
from evflow.web import stream
from evflow.web.reading import integer
from evflow.web.routing import Call, Routes
from evflow.web.ui import PREFIX

routes = Routes(PREFIX)

_QUIET_S = 10  # times and sensors' answers change with no commit


@routes("GET", "/changes", query={"after": integer()})
async def await_change(call: Call) -> Json:
    engine, waiting = call.backend.engine, call.request.app[stream.OPEN]
    if call.query.get("after") == engine.commits:
        with suppress(TimeoutError):
            async with asyncio.timeout(_QUIET_S) as patience:
                waiting.add(patience)
                try:
                    await engine.committed.wait()
                finally:
                    waiting.remove(patience)
    return {"commits": engine.commits, "fault": engine.fault}
