"""One event, which the API has only in lists."""

from evflow.core.plain import Json
from evflow.store.queries import Listing
from evflow.web import events
from evflow.web.http import Problem
from evflow.web.reading import read_integer
from evflow.web.routing import Call, Routes
from evflow.web.ui import PREFIX

routes = Routes(PREFIX)


@routes("GET", "/events/{event_id}")
async def get_event(call: Call) -> Json:
    event_id = read_integer("The event's id", call.path["event_id"])
    for view in (await events.event_page(call, Listing("id", conditions=[("id = ?", event_id)])))[0]:
        return view
    raise Problem(404, f"There is no event {event_id}.")
