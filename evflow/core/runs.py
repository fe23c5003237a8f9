"""Runs: made from a request or from pending deliveries, started as limits allow, and ended."""

from bisect import insort
from collections.abc import Sequence
from typing import Any

from evflow.core import attempts, bus, holds, tasks
from evflow.core.effects import Notice, SetTimer
from evflow.core.history import RunWithDate, RunWithId
from evflow.core.inputs import CancelRun, ReviewDue, TriggerRun
from evflow.core.instants import Instant, Interval, iso
from evflow.core.records import NOT_MAPPED, Event, Run, RunEvent, TaskInstance
from evflow.core.refusals import Conflict, Invalid, UnknownRun
from evflow.core.state import LiveDag, LiveRun, State
from evflow.core.states import FINISHED_TASK_STATES, DeliveryState, RunState, RunType, StopCause, TaskState

_RESERVED_PREFIXES = ("scheduled__", "dataset_triggered__", "backfill__")


def trigger_run(state: State, request: TriggerRun) -> Run:
    dag = state.active_dag(request.dag_id)
    if request.run_id is not None and request.run_id.startswith(_RESERVED_PREFIXES):
        raise Invalid(f"Run ids that start like {request.run_id!r} are kept for evflow's own runs. Choose another.")
    date = _free_date(state, dag) if request.logical_date is None else request.logical_date
    run_id = request.run_id or _run_id(RunType.MANUAL, date)
    # An id made from the clock changes each time the input is submitted, so it cannot be asked about.
    if request.run_id is not None or request.logical_date is not None:
        if state.recall(RunWithId(dag.dag_id, run_id)):
            raise Conflict(f"The DAG {dag.dag_id!r} already has a run {run_id!r}. Choose another run id or date.")
        if request.logical_date is not None and (twin := state.recall(RunWithDate(dag.dag_id, date))):
            raise Conflict(f"The run {twin.run_id!r} already has the logical date {iso(date)}. Choose another.")

    interval = request.interval or (dag.timetable.manual_interval(date) if dag.timetable else Interval(date, date))
    run = create(
        state, dag, RunType.MANUAL, date, interval, "a request", run_id=run_id, conf=request.conf, note=request.note
    )
    enqueue(run)
    state.review(dag)
    return run.record


def start_queued(state: State, dag: LiveDag) -> None:
    while dag.queued and not holds.queued_run_hold(state, dag.queued[0]):
        start(state, dag.queued.pop(0))
    if dag.queued and (date := dag.queued[0].record.logical_date) > state.now:
        state.emit(SetTimer(ReviewDue(dag.dag_id), date))


def start_from_deliveries(state: State, dag: LiveDag) -> None:
    while dag.pending and dag.spec.subscription and not holds.delivery_hold(state, dag):
        taken = bus.take_pending(dag, dag.spec.subscription.batch)
        events = [event for _, event in taken]
        spans = [event.interval or Interval(event.timestamp, event.timestamp) for event in events]
        interval = Interval(min(span.start for span in spans), max(span.end for span in spans))
        run = create(state, dag, RunType.DATASET, _free_date(state, dag), interval, _cause(events), events=events)
        for delivery, event in taken:
            delivery.state, delivery.run_id = DeliveryState.CONSUMED, run.record.run_id
            delivery.reason = "it started a run"
            state.save(delivery)
            state.save(RunEvent(run.record.id, event.id))
        start(state, run)


def _cause(events: list[Event]) -> str:
    if len(events) == 1:
        return f"event {events[0].id} on {events[0].dataset_uri}"
    uris = list(dict.fromkeys(event.dataset_uri for event in events))
    return f"{len(events)} events on {', '.join(uris) if len(uris) <= 3 else f'{len(uris)} datasets'}"


def _free_date(state: State, dag: LiveDag) -> Instant:
    """The first microsecond from now that no run has, even if the clock went backwards."""
    date = max(state.now, dag.record.latest_date + 1)
    while date in dag.record.dates_ahead:
        date += 1
    return date


def _take_date(state: State, dag: LiveDag, date: Instant) -> None:
    record = dag.record
    if date > _free_date(state, dag):
        record.dates_ahead.append(date)
    else:
        record.latest_date = max(record.latest_date, date)
        record.dates_ahead = [ahead for ahead in record.dates_ahead if ahead > record.latest_date]
    state.save(record)


def _run_id(run_type: RunType, date: Instant) -> str:
    return f"{run_type}__{iso(date)}"


def create(
    state: State,
    dag: LiveDag,
    run_type: RunType,
    date: Instant,
    interval: Interval,
    cause: str,
    *,
    run_id: str | None = None,
    events: Sequence[Event] = (),
    **fields: Any,
) -> LiveRun:
    """The caller must `start` or `enqueue` the run."""
    graph, now = dag.spec.graph, state.now
    run_id = run_id or _run_id(run_type, date)
    _take_date(state, dag, date)
    record = Run(state.next_id(Run), dag.dag_id, run_id, run_type, graph.id, date, interval, cause, now, now, **fields)
    state.save(record)
    state.step.new_runs.append(record)
    run = state.runs[record.id] = LiveRun(record, dag, graph, list(events))
    for task_id in graph.tasks:
        state.save(tasks.add(run, TaskInstance(record.id, task_id, NOT_MAPPED, now)).record)
    return run


def enqueue(run: LiveRun) -> None:
    insort(run.dag.queued, run, key=lambda each: each.record.logical_date)


def start(state: State, run: LiveRun) -> None:
    record = run.record
    record.state, record.started_at, record.updated_at = RunState.RUNNING, state.now, state.now
    state.save(record)
    run.dag.running[record.id] = run
    state.tasks_to_judge.extend(run.tasks.values())
    if not run.unfinished:
        state.runs_to_end.append(run)
    state.emit(Notice(f"{record.dag_id} {record.run_id}: started by {record.cause}"))


def end(state: State, run: LiveRun) -> None:
    """A run fails if one of its last tasks does; an earlier failure may have been dealt with downstream."""
    if run.record.id not in state.runs:
        return
    bad = (TaskState.FAILED, TaskState.UPSTREAM_FAILED)
    if any(task.record.state in bad for task in run.tasks.values() if not task.spec.downstream):
        first = next(task.record for task in run.tasks.values() if task.record.state is TaskState.FAILED)
        _close(state, run, RunState.FAILED, f"task {first.task_id} failed: {first.reason}")
    else:
        _close(state, run, RunState.SUCCESS)


def cancel_run(state: State, request: CancelRun) -> Run:
    dag = state.dags.get(request.dag_id)
    live = [*dag.queued, *dag.running.values()] if dag else []
    run = next((run for run in live if run.record.run_id == request.run_id), None)
    if run is None:
        ended = state.recall(RunWithId(request.dag_id, request.run_id))
        if ended is None:
            raise UnknownRun(request.dag_id, request.run_id)
        if ended.state is not RunState.FAILED:
            raise Conflict(f"The run {ended.run_id!r} has already succeeded, so it cannot be cancelled.")
        return ended

    for task in run.tasks.values():
        if task.attempt:
            attempts.stop(state, task.attempt, StopCause.CANCEL)
            tasks.finish(state, task, TaskState.FAILED, "its run was cancelled")
        elif task.record.state not in FINISHED_TASK_STATES:
            tasks.finish(state, task, TaskState.SKIPPED, "its run was cancelled")
    _close(state, run, RunState.FAILED, "it was cancelled")
    return run.record


def _close(state: State, run: LiveRun, to: RunState, reason: str | None = None) -> None:
    record = run.record
    if not run.dag.running.pop(record.id, None):
        run.dag.queued.remove(run)
    del state.runs[record.id]
    record.state, record.reason, record.ended_at, record.updated_at = to, reason, state.now, state.now
    state.save(record)
    state.review(run.dag)
    state.emit(Notice(f"{record.dag_id} {record.run_id}: {to}", is_warning=to is RunState.FAILED))
