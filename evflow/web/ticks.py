"""A DAG's ticks: those to come, and backfilling those that have passed."""

from typing import TypedDict

from evflow.core.instants import iso
from evflow.core.timetable import Tick
from evflow.web.dags import DAG
from evflow.web.http import Time
from evflow.web.paging import Page
from evflow.web.reading import integer
from evflow.web.routing import Call, Routes

routes = Routes()

MAX_TICKS = 1000


class TickView(TypedDict):
    logical_date: Time
    data_interval_start: Time
    data_interval_end: Time
    run_after: Time


@routes("GET", f"{DAG}/ticks", query={"limit": integer(1, MAX_TICKS)}, lists="ticks")
async def list_ticks(call: Call) -> Page[TickView]:
    """List the next ticks of a DAG's timetable, overdue ones included."""
    dag = call.state.active_dag(call.path["dag_id"])
    ticks = await call.backend.timetables.upcoming(dag, call.query.get("limit", 5))
    return [_view(tick) for tick in ticks], len(ticks)


def _view(tick: Tick) -> TickView:
    start, end = map(iso, tick.interval)
    return {"logical_date": start, "data_interval_start": start, "data_interval_end": end, "run_after": iso(tick.due)}
