"""DAGs and their tasks."""

import asyncio
from datetime import timedelta

from aiohttp import web

from evflow.core import holds
from evflow.core.conditions import in_words
from evflow.core.inputs import SetPaused
from evflow.core.instants import Duration
from evflow.core.plain import Json
from evflow.core.refusals import UnknownDag
from evflow.core.specs import DagSpec, TaskSpec
from evflow.core.state import LiveDag
from evflow.server.server import Backend
from evflow.web.http import BACKEND, PREFIX, Problem, page, reply, time
from evflow.web.reading import PAGING, Body, Query

routes = web.RouteTableDef()

DAG = f"{PREFIX}/dags/{{dag_id}}"
_FILTERS = ("tags", "only_active", "dag_id_pattern")


def requested_dag(request: web.Request) -> LiveDag:
    """Also one that has been removed, since its history stays."""
    dag_id = request.match_info["dag_id"]
    if not (dag := request.app[BACKEND].engine.state.dags.get(dag_id)):
        raise UnknownDag(dag_id)
    return dag


@routes.get(f"{PREFIX}/dags")
async def list_dags(request: web.Request) -> web.Response:
    backend = request.app[BACKEND]
    dags, total = _page(backend, Query(request, *PAGING, *_FILTERS, "paused"))
    return page("dags", [_view(backend, dag) for dag in dags], total)


@routes.patch(f"{PREFIX}/dags")
async def pause_dags(request: web.Request) -> web.Response:
    backend, query = request.app[BACKEND], Query(request, *PAGING, *_FILTERS, "update_mask")
    if query.text("dag_id_pattern") is None:
        raise Problem(400, "Say which DAGs with the query parameter dag_id_pattern; ~ means all.")
    paused = await _read_paused(request, query)
    dags, total = _page(backend, query)
    await asyncio.gather(
        *(backend.engine.submit(SetPaused(dag.dag_id, paused)) for dag in dags if dag.record.is_active)
    )
    return page("dags", [_view(backend, dag) for dag in dags], total)


@routes.get(DAG)
async def get_dag(request: web.Request) -> web.Response:
    Query(request)
    return reply(_view(request.app[BACKEND], requested_dag(request)))


@routes.patch(DAG)
async def pause_dag(request: web.Request) -> web.Response:
    backend = request.app[BACKEND]
    paused = await _read_paused(request, Query(request, "update_mask"))
    await backend.engine.submit(SetPaused(request.match_info["dag_id"], paused))
    return reply(_view(backend, requested_dag(request)))


@routes.get(f"{DAG}/details")
async def get_dag_details(request: web.Request) -> web.Response:
    Query(request)
    dag = requested_dag(request)
    spec = dag.spec
    details = {
        "timezone": spec.timezone,
        "catchup": spec.catchup,
        "concurrency": spec.max_active_tasks,
        "start_date": time(spec.start_date),
        "end_date": time(spec.end_date),
        "dataset_expression": spec.subscription and spec.subscription.condition,
        "doc_md": spec.doc_md,
        "is_paused_upon_creation": spec.paused_upon_creation,
    }
    return reply(_view(request.app[BACKEND], dag) | details)


@routes.get(f"{DAG}/tasks")
async def list_tasks(request: web.Request) -> web.Response:
    Query(request)
    tasks = requested_dag(request).spec.graph.tasks
    return page("tasks", [_task_view(tasks[task_id]) for task_id in sorted(tasks)], len(tasks))


@routes.get(f"{DAG}/tasks/{{task_id}}")
async def get_task(request: web.Request) -> web.Response:
    dag, task_id = requested_dag(request), request.match_info["task_id"]
    if task_id not in dag.spec.graph.tasks:
        raise Problem(404, f"The DAG {dag.dag_id!r} has no task {task_id!r}.")
    return reply(_task_view(dag.spec.graph.tasks[task_id]))


async def _read_paused(request: web.Request, query: Query) -> bool:
    query.choices("update_mask", ["is_paused"])
    return (await Body.of(request, "is_paused")).require("is_paused", bool)


def _page(backend: Backend, query: Query) -> tuple[list[LiveDag], int]:
    pattern = (query.text("dag_id_pattern") or "").lower().removeprefix("~")
    tags, paused, only_active = set(query.texts("tags")), query.flag("paused"), query.flag("only_active") is not False
    dags = [
        {"dag_id": dag_id, "is_paused": bool(dag.record.pause_reason), "dag": dag}
        for dag_id, dag in sorted(backend.engine.state.dags.items())
        if pattern in dag_id.lower()
        and (dag.record.is_active or not only_active)
        and paused in (None, bool(dag.record.pause_reason))
        and (not tags or tags.intersection(dag.spec.tags))
    ]
    return [each["dag"] for each in query.page_of(dags, ["dag_id", "is_paused"])], len(dags)


def _view(backend: Backend, dag: LiveDag) -> dict[str, Json]:
    spec, state = dag.spec, backend.engine.state
    start, end = dag.next_interval if dag.next_interval and dag.record.is_active else (None, None)
    return {
        "dag_id": dag.dag_id,
        "dag_display_name": dag.dag_id,
        "description": spec.description,
        "fileloc": str(backend.settings.dags / spec.file),
        "owners": sorted({task.owner for task in spec.graph.tasks.values()}),
        "tags": [{"name": tag} for tag in spec.tags],
        "is_active": dag.record.is_active,
        "is_paused": bool(dag.record.pause_reason),
        "is_subdag": False,
        "has_import_errors": spec.file in state.import_failures,
        "last_parsed_time": time(dag.definition.changed_at),
        "max_active_runs": spec.max_active_runs,
        "max_active_tasks": spec.max_active_tasks,
        "schedule_interval": _schedule_view(spec),
        "timetable_description": schedule_in_words(spec),
        "next_dagrun": time(start),
        "next_dagrun_data_interval_start": time(start),
        "next_dagrun_data_interval_end": time(end),
        "next_dagrun_create_after": time(end),
        "pending_deliveries": len(dag.pending),
        "reason": holds.delivery_hold(state, dag),
    }


def _schedule_view(spec: DagSpec) -> Json:
    if spec.timetable and spec.timetable.kind == "delta":
        return _duration_view(spec.timetable.delta)
    if spec.timetable or spec.subscription:
        return {"__type": "CronExpression", "value": (spec.timetable.cron or "@once") if spec.timetable else "Dataset"}
    return None


def schedule_in_words(spec: DagSpec) -> str:
    if spec.subscription:
        return f"on {in_words(spec.subscription.condition)}"
    if spec.timetable is None:
        return "manual"
    if spec.timetable.kind == "delta":
        return f"every {timedelta(microseconds=spec.timetable.delta)}"
    return f"{spec.timetable.cron} ({spec.timezone})" if spec.timetable.cron else "@once"


def _duration_view(duration: Duration | None) -> Json:
    if duration is None:
        return None
    delta = timedelta(microseconds=duration)
    return {"__type": "TimeDelta", "days": delta.days, "seconds": delta.seconds, "microseconds": delta.microseconds}


def _task_view(task: TaskSpec) -> Json:
    return {
        "task_id": task.task_id,
        "task_display_name": task.task_id,
        "operator_name": task.operator,
        "owner": task.owner,
        "trigger_rule": task.trigger_rule,
        "retries": task.retries,
        "retry_delay": _duration_view(task.retry_delay),
        "execution_timeout": _duration_view(task.timeout),
        "downstream_task_ids": task.downstream,
        "outlets": task.outlets,
    }
