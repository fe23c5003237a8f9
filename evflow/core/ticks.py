"""Time schedules. Only the next tick is ever worked out, so a long catch-up is produced one run at a time."""

from evflow.core import holds, runs
from evflow.core.effects import Notice, SetTimer
from evflow.core.history import RunWithDate
from evflow.core.inputs import TickDue
from evflow.core.instants import iso
from evflow.core.state import LiveDag, State
from evflow.core.states import RunType


def adopt_timetable(state: State, dag: LiveDag) -> None:
    spec = dag.spec
    dag.timetable = state.options.timetable_for(spec, dag.record.timetable_since) if spec.timetable else None
    dag.next_interval = dag.timetable.next_interval(dag.record.last_interval, state.now) if dag.timetable else None


def owes_more_than(state: State, dag: LiveDag, count: int) -> bool:
    interval = dag.next_interval
    for _ in range(count):
        if interval is None or dag.timetable is None or interval.end > state.now:
            return False
        interval = dag.timetable.next_interval(interval, state.now)
    return interval is not None and interval.end <= state.now


def set_timer(state: State, dag: LiveDag) -> None:
    """A held DAG needs no timer: it is reviewed when the hold ends."""
    if dag.next_interval and not holds.new_run_hold(state, dag):
        state.emit(SetTimer(TickDue(dag.dag_id), dag.next_interval.end))


def tick_due(state: State, tick: TickDue) -> None:
    dag = state.dags[tick.dag_id]
    if dag.timetable is None or holds.new_run_hold(state, dag):
        return
    # Without catch-up the next interval depends on the time, which has moved on since the timer was set.
    interval = dag.timetable.next_interval(dag.record.last_interval, state.now)
    if interval and interval.end <= state.now:
        if twin := state.recall(RunWithDate(dag.dag_id, interval.start)):
            state.emit(Notice(f"{dag.dag_id}: the run {twin.run_id} stands for the tick at {iso(interval.end)}"))
        else:
            cause = f"the tick at {iso(interval.end)}"
            runs.start(state, runs.create(state, dag, RunType.SCHEDULED, interval.start, interval, cause))
        dag.record.last_interval = interval
        state.save(dag.record)
        interval = dag.timetable.next_interval(interval, state.now)
    dag.next_interval = interval
    state.review(dag)
