"""Finding and reading task instances."""

from typing import TypedDict

from evflow.core.inputs import SetNote
from evflow.core.instants import SECOND
from evflow.core.records import NOT_MAPPED
from evflow.core.specs import DEFAULT_POOL
from evflow.core.states import Scope, TaskState
from evflow.store import queries
from evflow.store.queries import InstanceDetail, Listing
from evflow.web.dags import requested_dag
from evflow.web.http import ALL, Problem
from evflow.web.instance_views import InstanceView, TryView, instance_view, try_views, waiting_reason
from evflow.web.paging import Page, listing_for, page_of, paging
from evflow.web.reading import NUMBER, TEXT, Values, choice, many, read_integer, required
from evflow.web.routing import Call, Routes
from evflow.web.runs import NOTE, RUN, TIME_FILTERS, filter_by_times, requested_run
from evflow.web.tasks import DEFAULT_QUEUE

routes = Routes()

INSTANCE = f"{RUN}/taskInstances/{{task_id}}"
MAPPED_INSTANCE = f"{INSTANCE}/{{map_index}}"
_KEY = "run, task_id, map_index"
_DURATION = f"(task_instances.ended_at - task_instances.started_at) / {SECOND}.0"
_ORDERS = {
    "id": "run",
    "task_id": "task_id",
    "map_index": "map_index",
    "state": "task_instances.state",
    "start_date": "task_instances.started_at",
    "end_date": "task_instances.ended_at",
    "duration": _DURATION,
}
_TRY_ORDERS = {"try_number": lambda view: view["try_number"], "start_date": lambda view: view["start_date"]}
# Airflow's other states are known too, so that a client's filter for them finds nothing instead of failing.
_STATES = dict.fromkeys([*map(str, TaskState), "queued", "up_for_reschedule", "restarting"])
_FILTERS = {**TIME_FILTERS, "duration_gte": NUMBER, "duration_lte": NUMBER, "state": many(choice(_STATES))}
_FILTERS |= dict.fromkeys(["pool", "queue", "executor"], many(TEXT))
_BATCH_FILTERS = dict.fromkeys(["dag_ids", "dag_run_ids", "task_ids"], many(TEXT))


class DependenciesView(TypedDict):
    dependencies: list[dict[str, str]]


def _of_either(ending: str) -> tuple[str, str]:
    return INSTANCE + ending, MAPPED_INSTANCE + ending


async def _instances_of_task(call: Call, map_index: int | None) -> list[InstanceDetail]:
    listing = Listing(_KEY, limit=1)
    listing.where("run = ?", (await requested_run(call)).id)
    listing.where("task_id = ?", call.path["task_id"])
    listing.where("map_index = ?", map_index)
    return (await call.backend.store.look_up(queries.list_instances, listing))[0]


async def _any_instance(call: Call) -> InstanceDetail:
    for detail in await _instances_of_task(call, None):
        return detail
    message = f"The run {call.path['dag_run_id']!r} has no task {call.path['task_id']!r}."
    raise Problem(404, message, "Task instance not found")


async def requested_instance(call: Call) -> InstanceDetail:
    """Its map index is in the path for some routes, and in the query for others."""
    given = call.path.get("map_index", call.query.get("map_index", NOT_MAPPED))
    map_index = read_integer("map_index", str(given), NOT_MAPPED)
    for detail in await _instances_of_task(call, map_index):
        return detail
    task_id = (await _any_instance(call)).instance.task_id
    lack = "is mapped, so add a map_index" if map_index == NOT_MAPPED else f"has no map index {map_index}"
    raise Problem(404, f"The task {task_id!r} {lack}.", "Task instance not found")


async def filter_by_path(call: Call, listing: Listing) -> None:
    """To the DAG, the run and any task that the path names, unless it has ~ for them."""
    dag_id, run_id, task_id = (call.path.get(name, ALL) for name in ("dag_id", "dag_run_id", "task_id"))
    if ALL not in (dag_id, run_id):
        listing.where("run = ?", (await requested_run(call)).id)
    else:
        listing.where("dag_id = ?", None if dag_id == ALL else requested_dag(call).dag_id)
        listing.where("run_id = ?", None if run_id == ALL else run_id)
    listing.where("task_id = ?", None if task_id == ALL else task_id)


@routes("GET", f"{RUN}/taskInstances", query={**paging(_ORDERS), **_FILTERS}, lists="task_instances")
async def list_instances(call: Call) -> Page[InstanceView]:
    """List task instances. ~ stands for any DAG or run."""
    return await _page(call, call.query)


@routes(
    "POST",
    "/dags/~/dagRuns/~/taskInstances/list",
    body={**paging(_ORDERS, "page_"), **_FILTERS, **_BATCH_FILTERS},
    lists="task_instances",
    scope=Scope.READ,
)
async def list_instances_in_batch(call: Call) -> Page[InstanceView]:
    """List the task instances of several DAGs, runs or tasks."""
    return await _page(call, call.body)


@routes("GET", f"{INSTANCE}/listMapped", query={**paging(_ORDERS), **_FILTERS}, lists="task_instances")
async def list_mapped_instances(call: Call) -> Page[InstanceView]:
    """List the instances of a mapped task."""
    if (spec := (await _any_instance(call)).spec).expansion is None:
        raise Problem(404, f"The task {spec.task_id!r} is not mapped.")
    return await _page(call, call.query, least_index=0)


@routes("GET", *_of_either(""))
async def get_instance(call: Call) -> InstanceView:
    """Get a task instance."""
    return instance_view(call.state, await requested_instance(call))


@routes("PATCH", *_of_either("/setNote"), body={"note": required(NOTE)})
async def set_instance_note(call: Call) -> InstanceView:
    """Set a task instance's note."""
    detail = await requested_instance(call)
    which = detail.instance.task_id, detail.instance.map_index
    await call.submit(SetNote(detail.run.dag_id, detail.run.run_id, call.body["note"], which))
    return await get_instance(call)


@routes("GET", *_of_either("/dependencies"))
async def get_dependencies(call: Call) -> DependenciesView:
    """Get what keeps a task instance from running."""
    reason = waiting_reason(call.state, await requested_instance(call))
    return {"dependencies": [{"name": "Hold", "reason": reason}] if reason else []}


@routes("GET", *_of_either("/tries"), query=paging(_TRY_ORDERS), lists="task_instances_history")
async def list_tries(call: Call) -> Page[TryView]:
    """List a task instance's tries."""
    return page_of(call.query, await _tries(call), _TRY_ORDERS)


@routes("GET", *_of_either("/tries/{task_try_number}"))
async def get_try(call: Call) -> TryView:
    """Get one try of a task instance."""
    number = read_integer("The try number", call.path["task_try_number"])
    for view in await _tries(call):
        if view["try_number"] == number:
            return view
    raise Problem(404, f"The task {call.path['task_id']!r} has had no try {number}.", "Task instance not found")


async def _tries(call: Call) -> list[TryView]:
    detail = await requested_instance(call)
    task = detail.instance
    return try_views(detail, await call.backend.store.read(queries.list_tries, task.run, task.task_id, task.map_index))


async def _page(call: Call, asked: Values, least_index: int | None = None) -> Page[InstanceView]:
    listing = listing_for(asked, _ORDERS, _KEY)
    await filter_by_path(call, listing)
    filter_by_times(listing, asked, "task_instances")
    for name, column in [("dag_ids", "dag_id"), ("dag_run_ids", "run_id"), ("task_ids", "task_id")]:
        listing.where_any(column, asked.get(name))
    listing.where_any("task_instances.state", asked.get("state"))
    listing.where("map_index >= ?", least_index)
    listing.where(f"{_DURATION} >= ?", asked.get("duration_gte"))
    listing.where(f"{_DURATION} <= ?", asked.get("duration_lte"))
    listing.where_task_has("pool", DEFAULT_POOL, asked.get("pool"))
    listing.where_task_has("display.queue", DEFAULT_QUEUE, asked.get("queue"))
    listing.where_task_has("placement.executor", "", asked.get("executor"))
    details, total = await call.backend.store.read(queries.list_instances, listing)
    return [instance_view(call.state, detail) for detail in details], total
