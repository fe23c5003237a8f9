"""A task instance's way through its run: judged by its trigger rule, scheduled, and finished."""

from collections.abc import Mapping

from evflow.core import bus, trigger_rules
from evflow.core.effects import SetTimer
from evflow.core.inputs import OutletEvent, RetryDue
from evflow.core.records import NOT_MAPPED, TaskInstance
from evflow.core.state import LiveRun, LiveTask, State
from evflow.core.states import FINISHED_TASK_STATES, TASK_TRANSITIONS, EventSource, TaskState


def add(run: LiveRun, record: TaskInstance) -> LiveTask:
    task = run.tasks[record.task_id, record.map_index] = LiveTask(record, run, run.graph.tasks[record.task_id])
    if record.state in FINISHED_TASK_STATES:
        _tell_downstream(task)
    else:
        run.unfinished += 1
    return task


def move(state: State, task: LiveTask, to: TaskState, reason: str | None = None) -> None:
    record = task.record
    if to not in TASK_TRANSITIONS.get(record.state, ()):
        raise AssertionError(f"{record} cannot become {to}")
    if record.retry_at is not None:
        record.retry_at = None
        set_retry_timer(state, task)
    record.state, record.reason, record.updated_at = to, reason, state.now
    state.save(record)


def judge(state: State, task: LiveTask) -> None:
    if task.record.state is not TaskState.NONE:
        return
    spec, ended = task.spec, task.run.ended_upstream[task.spec.task_id]
    decision = trigger_rules.decide(spec.trigger_rule, len(spec.upstream), ended)
    if decision is TaskState.NONE:
        return
    if decision is not TaskState.SCHEDULED:
        counts = ", ".join(f"{count} {upstream_state}" for upstream_state, count in ended.items())
        finish(state, task, decision, f"its trigger rule is {spec.trigger_rule} and upstream are: {counts}")
    elif spec.task_id not in task.run.dag.spec.graph.tasks:
        finish(state, task, TaskState.REMOVED, "the DAG no longer has this task")
    elif spec.is_empty:
        task.record.try_number += 1
        succeed(state, task, {})
    else:
        schedule(state, task)


def schedule(state: State, task: LiveTask, reason: str | None = None) -> None:
    move(state, task, TaskState.SCHEDULED, reason)
    task.record.scheduled_at = state.now
    state.ready.add(task)


def retry_later(state: State, task: LiveTask, reason: str | None) -> None:
    move(state, task, TaskState.UP_FOR_RETRY, reason)
    task.record.retries_used += 1
    task.record.ended_at = state.now
    task.record.retry_at = state.now + task.spec.retry_delay
    set_retry_timer(state, task)


def set_retry_timer(state: State, task: LiveTask) -> None:
    record = task.record
    state.emit(SetTimer(RetryDue(record.run, record.task_id, record.map_index), record.retry_at))


def retry_due(state: State, due: RetryDue) -> None:
    run = state.runs.get(due.run)
    task = run and run.tasks[due.task_id, due.map_index]
    if task and task.record.state is TaskState.UP_FOR_RETRY:
        schedule(state, task)


def succeed(state: State, task: LiveTask, outlets: Mapping[str, OutletEvent]) -> None:
    run = task.run.record
    for uri in task.spec.outlets:
        dataset = state.datasets[uri]
        event = bus.add_event(
            state,
            dataset,
            EventSource.TASK,
            **vars(outlets.get(uri) or OutletEvent()),
            interval=run.interval,
            source_dag_id=run.dag_id,
            source_run_id=run.run_id,
            source_task_id=task.record.task_id,
            source_map_index=task.record.map_index,
        )
        for consumer in dataset.consumers.values():
            bus.deliver(state, event, consumer)
    finish(state, task, TaskState.SUCCESS)


def finish(state: State, task: LiveTask, to: TaskState, reason: str | None = None) -> None:
    move(state, task, to, reason)
    record, run = task.record, task.run
    record.started_at, record.ended_at = record.started_at or state.now, state.now
    _tell_downstream(task)
    state.tasks_to_judge.extend(run.tasks[task_id, NOT_MAPPED] for task_id in task.spec.downstream)
    run.unfinished -= 1
    if not run.unfinished:
        state.runs_to_end.append(run)


def _tell_downstream(task: LiveTask) -> None:
    for task_id in task.spec.downstream:
        task.run.ended_upstream[task_id][task.record.state] += 1
