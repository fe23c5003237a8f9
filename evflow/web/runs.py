"""Runs: reading, triggering and cancelling them."""

from aiohttp import web

from evflow.core import holds
from evflow.core.inputs import MarkRun, TriggerRun
from evflow.core.instants import Interval
from evflow.core.plain import Json
from evflow.core.records import Run
from evflow.core.refusals import UnknownRun
from evflow.core.state import State
from evflow.core.states import RunState, RunType
from evflow.store import queries
from evflow.store.queries import Listing
from evflow.web.dags import DAG, requested_dag
from evflow.web.http import BACKEND, Problem, page, reply, time
from evflow.web.reading import PAGING, Body, Query

routes = web.RouteTableDef()

RUN = f"{DAG}/dagRuns/{{run_id:[^/]+}}"
ALL = "~"
MAX_NOTE_LENGTH = 1000

_TIMES = {
    "execution_date": "logical_date",
    "start_date": "started_at",
    "end_date": "ended_at",
    "updated_at": "updated_at",
}
TIME_FILTERS = [f"{name}_{bound}" for name in _TIMES for bound in ("gte", "lte")]
_ORDERS = {"id": "id", "state": "state", "dag_id": "dag_id", "dag_run_id": "run_id", "logical_date": "logical_date"}


async def requested_run(request: web.Request) -> Run:
    dag_id, run_id = requested_dag(request).dag_id, request.match_info["run_id"]
    if not (run := await request.app[BACKEND].store.read(queries.find_run, dag_id, run_id)):
        raise UnknownRun(dag_id, run_id)
    return run


def filter_by_times(listing: Listing, query: Query, table: str) -> None:
    for name, column in _TIMES.items():
        qualified = f"{'runs' if column == 'logical_date' else table}.{column}"
        listing.where(f"{qualified} >= ?", query.instant(f"{name}_gte"))
        listing.where(f"{qualified} <= ?", query.instant(f"{name}_lte"))


@routes.get(f"{DAG}/dagRuns")
async def list_runs(request: web.Request) -> web.Response:
    backend, query = request.app[BACKEND], Query(request, *PAGING, *TIME_FILTERS, "state")
    listing = query.listing(_ORDERS | _TIMES, "id")
    if request.match_info["dag_id"] != ALL:
        listing.where("dag_id = ?", requested_dag(request).dag_id)
    listing.where_any("state", query.choices("state", list(map(str, RunState))))
    filter_by_times(listing, query, "runs")
    runs, total = await backend.store.read(queries.list_runs, listing)
    return page("dag_runs", [_view(backend.engine.state, run) for run in runs], total)


@routes.post(f"{DAG}/dagRuns")
async def trigger_run(request: web.Request) -> web.Response:
    engine = request.app[BACKEND].engine
    Query(request)
    dates = ("logical_date", "execution_date", "data_interval_start", "data_interval_end")
    body = await Body.of(request, "dag_run_id", *dates, "conf", "note")
    date, older_spelling, start, end = map(body.instant, dates)
    if None not in (date, older_spelling) and date != older_spelling:
        raise Problem(400, "logical_date and execution_date are one field, but differ. Send only logical_date.")
    if (start is None) != (end is None) or (start or 0) > (end or 0):
        raise Problem(400, "data_interval_start and data_interval_end must be given together, and in that order.")
    run_id = body.label("dag_run_id")
    if run_id is not None and (run_id in (ALL, ".", "..") or "/" in run_id):
        raise Problem(400, f"dag_run_id cannot be {run_id!r}, as it has to fit into a URL's path. Choose another.")
    run = await engine.submit(
        TriggerRun(
            dag_id=request.match_info["dag_id"],
            run_id=run_id,
            logical_date=older_spelling if date is None else date,
            interval=None if start is None or end is None else Interval(start, end),
            conf=body.get("conf", dict) or {},
            note=body.text("note", MAX_NOTE_LENGTH),
        )
    )
    return reply(_view(engine.state, run))


@routes.get(RUN)
async def get_run(request: web.Request) -> web.Response:
    Query(request)
    return reply(_view(request.app[BACKEND].engine.state, await requested_run(request)))


@routes.patch(RUN)
async def cancel_run(request: web.Request) -> web.Response:
    engine = request.app[BACKEND].engine
    if (await Body.of(request, "state")).require("state", str).lower() != RunState.FAILED:
        raise Problem(400, 'state can only be set to "failed", which cancels the run.')
    run = await engine.submit(MarkRun(requested_dag(request).dag_id, request.match_info["run_id"], RunState.FAILED))
    return reply(_view(engine.state, run))


def _view(state: State, run: Run) -> Json:
    live = state.runs.get(run.id)
    if live and run.state is RunState.QUEUED:
        reason = holds.queued_run_hold(state, live)
    else:
        reason = holds.dag_hold(state, live.dag) if live and run.state is RunState.RUNNING else run.reason
    return {
        "dag_id": run.dag_id,
        "dag_run_id": run.run_id,
        "run_type": run.run_type,
        "state": run.state,
        "logical_date": time(run.logical_date),
        "execution_date": time(run.logical_date),
        "data_interval_start": time(run.interval.start),
        "data_interval_end": time(run.interval.end),
        "start_date": time(run.started_at),
        "end_date": time(run.ended_at),
        "last_scheduling_decision": time(run.updated_at),
        "external_trigger": run.run_type is RunType.MANUAL,
        "conf": run.conf,
        "note": run.note,
        "partition": run.partition,
        "cause": run.cause,
        "reason": reason,
    }
