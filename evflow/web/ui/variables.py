"""Variables without their secrets, which must never reach a page."""

from evflow.connections.masking import mask_variable
from evflow.core.plain import Json
from evflow.core.records import Variable
from evflow.core.states import Scope
from evflow.store import queries
from evflow.web import resources, variables
from evflow.web.pacing import paced
from evflow.web.paging import paging
from evflow.web.routing import Call, Routes
from evflow.web.ui import PREFIX

routes = Routes(PREFIX)


@routes("GET", "/variables", query=paging(["key"]), scope=Scope.ADMIN)
async def list_variables(call: Call) -> Json:
    stored, total = await variables.list_variables(call)
    views = []
    async for view in paced(stored):
        shown = mask_variable(view["key"], view["value"])
        views.append({**view, "value": shown, "is_masked": shown != view["value"]})
    return {"variables": views, "total_entries": total}


@routes("GET", "/variables/{variable_key}", scope=Scope.ADMIN)
async def find_variable(call: Call) -> Json:
    stored = await call.backend.store.look_up(queries.find_resource, Variable, call.path["variable_key"])
    return {"exists": stored is not None}


@routes("PATCH", "/variables/{variable_key}", **resources.patching(variables.FIELDS))
async def change_variable(call: Call) -> None:
    """Without the API's reply, which has the value."""
    await variables.change_variable(call)
