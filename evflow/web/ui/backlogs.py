"""What waits on a dataset, and what waits for a pool."""

from collections import defaultdict
from itertools import islice

from evflow.core import bus, holds
from evflow.core.conditions import unmet, uris_in
from evflow.core.instants import iso
from evflow.core.lanes import Lane, oldest
from evflow.core.plain import Json
from evflow.core.state import LiveDag, State
from evflow.core.states import TaskState
from evflow.web.datasets import URI, known_dataset
from evflow.web.pacing import paced
from evflow.web.reading import integer, required
from evflow.web.routing import Call, Routes
from evflow.web.ui import PREFIX

routes = Routes(PREFIX)

_LANES_A_PAGE = 20
_TASKS_A_POOL = 10


@routes("GET", "/lanes", query={"dataset_uri": required(URI), "offset": integer(0, 10**9)})
async def list_lanes(call: Call) -> Json:
    """What the dataset's consumers hold, by partition."""
    dags = list(bus.consumers_of(call.state, known_dataset(call.state, call.query["dataset_uri"])))
    offset = call.query.get("offset", 0)
    lanes = islice(((dag, lane) for dag in dags for lane in dag.lanes.values()), offset, offset + _LANES_A_PAGE)
    views = [_lane_view(call.state, dag, lane) for dag, lane in lanes]
    return {"lanes": views, "total_entries": sum(len(dag.lanes) for dag in dags), "limit": _LANES_A_PAGE}


def _lane_view(state: State, dag: LiveDag, lane: Lane) -> Json:
    assert dag.spec.subscription
    rest = unmet(dag.spec.subscription.condition, lane)
    return {
        "dag_id": dag.dag_id,
        "partition": lane.key or None,
        "events": len(lane.pending),
        "since": iso(oldest(lane.pending).delivery.received_at),
        "missing": [] if rest is None else uris_in(rest),
        "reason": holds.lane_hold(state, dag, lane),
    }


@routes("GET", "/queues")
async def list_queues(call: Call) -> Json:
    """By pool, the first of the tasks that use it and of those that wait for it."""
    found: defaultdict[str, defaultdict[TaskState, list[Json]]] = defaultdict(lambda: defaultdict(list))
    async for run in paced(list(call.state.runs.values())):
        for task in run.instances():
            state, record = task.record.state, task.record
            if state in (TaskState.RUNNING, TaskState.SCHEDULED) and len(found[task.spec.pool][state]) < _TASKS_A_POOL:
                place = {"dag_id": run.dag.dag_id, "dag_run_id": run.record.run_id, "task_id": record.task_id}
                reason = holds.task_hold(call.state, task)
                found[task.spec.pool][state].append(place | {"map_index": record.map_index, "reason": reason})
    return found
