"""Task instances and their XComs."""

import asyncio

from aiohttp import web

from evflow.core import holds
from evflow.core.instants import SECOND
from evflow.core.plain import Json
from evflow.core.records import NOT_MAPPED, XCom
from evflow.core.state import State
from evflow.core.states import TaskState
from evflow.protocol import values
from evflow.store import queries
from evflow.store.queries import InstanceDetail, Listing
from evflow.web.dags import requested_dag
from evflow.web.http import BACKEND, Problem, page, reply, time
from evflow.web.reading import PAGING, Query
from evflow.web.runs import ALL, RUN, TIME_FILTERS, filter_by_times, requested_run

routes = web.RouteTableDef()

INSTANCE = f"{RUN}/taskInstances/{{task_id}}"
_KEY = "task_instances.run, task_id, map_index"
_ORDERS = {
    "id": "task_instances.run",
    "task_id": "task_id",
    "state": "task_instances.state",
    "start_date": "task_instances.started_at",
    "end_date": "task_instances.ended_at",
}
# Airflow's other states are known too, so that a client's filter for them finds nothing instead of failing.
_STATES = [*map(str, TaskState), "queued", "deferred", "up_for_reschedule", "restarting"]


async def requested_instance(request: web.Request, map_index: int | None = None) -> InstanceDetail:
    run, task_id = await requested_run(request), request.match_info["task_id"]
    listing = Listing(_KEY)
    listing.where("task_instances.run = ?", run.id)
    listing.where("task_id = ?", task_id)
    listing.where("map_index = ?", NOT_MAPPED if map_index is None else map_index)
    found, _ = await request.app[BACKEND].store.read(queries.list_instances, listing)
    if not found:
        raise Problem(404, f"The run {run.run_id!r} has no task {task_id!r}.")
    return found[0]


@routes.get(f"{RUN}/taskInstances")
async def list_instances(request: web.Request) -> web.Response:
    backend, query = request.app[BACKEND], Query(request, *PAGING, *TIME_FILTERS, "state")
    listing = query.listing(_ORDERS, _KEY)
    dag_id, run_id = request.match_info["dag_id"], request.match_info["run_id"]
    if ALL not in (dag_id, run_id):
        listing.where("runs.id = ?", (await requested_run(request)).id)
    else:
        listing.where("dag_id = ?", None if dag_id == ALL else requested_dag(request).dag_id)
        listing.where("run_id = ?", None if run_id == ALL else run_id)
    listing.where_any("task_instances.state", query.choices("state", _STATES))
    filter_by_times(listing, query, "task_instances")
    details, total = await backend.store.read(queries.list_instances, listing)
    return page("task_instances", [_view(backend.engine.state, detail) for detail in details], total)


@routes.get(INSTANCE)
async def get_instance(request: web.Request) -> web.Response:
    Query(request)
    return reply(_view(request.app[BACKEND].engine.state, await requested_instance(request)))


@routes.get(f"{INSTANCE}/xcomEntries")
async def list_xcoms(request: web.Request) -> web.Response:
    query = Query(request, "limit", "offset", "map_index", "xcom_key")
    detail, xcoms, total = await _read_xcoms(request, query, query.text("xcom_key"))
    return page("xcom_entries", [_xcom_view(detail, xcom) for xcom in xcoms], total)


@routes.get(f"{INSTANCE}/xcomEntries/{{key:.+}}")
async def get_xcom(request: web.Request) -> web.Response:
    query, key = Query(request, "map_index", "deserialize", "stringify"), request.match_info["key"]
    detail, xcoms, _ = await _read_xcoms(request, query, key)
    if not xcoms:
        raise Problem(404, f"The task {detail.instance.task_id!r} has no XCom {key!r} in this run.")
    text = xcoms[0].value
    if query.flag("stringify") is False:
        value = await asyncio.to_thread(values.decode_untagged, text)
    else:
        value = await asyncio.to_thread(lambda: str(values.decode(text)))
    return reply(_xcom_view(detail, xcoms[0]) | {"value": value})


async def _read_xcoms(request: web.Request, query: Query, key: str | None) -> tuple[InstanceDetail, list[XCom], int]:
    detail = await requested_instance(request, query.integer("map_index", least=NOT_MAPPED))
    listing = query.listing({"key": "key"}, "key")
    for column in ("run", "task_id", "map_index"):
        listing.where(f"{column} = ?", getattr(detail.instance, column))
    listing.where("key = ?", key)
    return detail, *await request.app[BACKEND].store.read(queries.list_xcoms, listing)


def _xcom_view(detail: InstanceDetail, xcom: XCom) -> dict[str, Json]:
    return {
        "dag_id": detail.run.dag_id,
        "task_id": xcom.task_id,
        "map_index": xcom.map_index,
        "key": xcom.key,
        "execution_date": time(detail.run.logical_date),
        "timestamp": time(xcom.timestamp),
    }


def _view(state: State, detail: InstanceDetail) -> Json:
    instance, run = detail.instance, detail.run
    live_run = state.runs.get(run.id)
    live = live_run and live_run.tasks.get(instance.task_id, {}).get(instance.map_index)
    started, ended = instance.started_at, instance.ended_at
    return {
        "dag_id": run.dag_id,
        "dag_run_id": run.run_id,
        "task_id": instance.task_id,
        "task_display_name": instance.task_id,
        "map_index": instance.map_index,
        "state": None if instance.state is TaskState.NONE else instance.state,
        "try_number": instance.try_number,
        "max_tries": detail.spec.retries,
        "operator": detail.spec.operator,
        "execution_date": time(run.logical_date),
        "queued_when": time(instance.scheduled_at),
        "start_date": time(started),
        "end_date": time(ended),
        "duration": None if started is None or ended is None else (ended - started) / SECOND,
        "pid": instance.pid,
        "retries_used": instance.retries_used,
        "reason": (live and holds.task_hold(state, live)) or instance.reason,
    }
