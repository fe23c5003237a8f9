"""A run's task instances coming, changing state and going, with the counts that others are judged by."""

from evflow.core import limits, readiness
from evflow.core.effects import SetTimer, StopWait
from evflow.core.inputs import ExpiryDue, PastDue, RetryDue
from evflow.core.records import NOT_MAPPED, Attempt, Deletion, TaskInstance, XCom
from evflow.core.state import LiveDag, LiveRun, LiveTask, State
from evflow.core.states import FINISHED_TASK_STATES, TASK_TRANSITIONS, Outcome, TaskState


def add(run: LiveRun, record: TaskInstance) -> LiveTask:
    task = run.tasks[record.task_id][record.map_index] = LiveTask(record, run, run.graph.tasks[record.task_id])
    _count(task, record.state, 1)
    _note_skips(task)
    return task


def discard(state: State, task: LiveTask) -> None:
    record = task.record
    del task.run.tasks[record.task_id][record.map_index]
    _count(task, record.state, -1)
    state.save(Deletion(TaskInstance, {"run": record.run, "task_id": record.task_id, "map_index": record.map_index}))


def move(state: State, task: LiveTask, to: TaskState, reason: str | None = None) -> None:
    if to not in TASK_TRANSITIONS.get(task.record.state, ()):
        raise AssertionError(f"{task.record} cannot become {to}")
    set_state(state, task.record, to, reason)


def set_state(state: State, record: TaskInstance, to: TaskState, reason: str | None) -> None:
    """The record alone; its run must be told, or be loaded anew."""
    if record.retry_at is not None:
        record.retry_at = None
        set_retry_timer(state, record)
    if record.waiting or record.sensing_since is not None:
        _leave_waiting(state, record, to, reason)
    if to in FINISHED_TASK_STATES:
        record.started_at, record.ended_at = record.started_at or state.now, state.now
    record.state, record.reason, record.updated_at = to, reason, state.now
    state.save(record)


def _leave_waiting(state: State, record: TaskInstance, to: TaskState, reason: str | None) -> None:
    attempt = record.waiting.attempt if record.waiting else None
    if attempt and (live := state.waits.pop(attempt.id, None)):
        state.emit(StopWait(attempt.id))
        limits.release(state, live.claims or {})
        for key in live.awaits:
            state.awaited[key].discard(attempt.id)
            if not state.awaited[key]:
                del state.awaited[key]
    if to in (TaskState.SCHEDULED, TaskState.RUNNING, TaskState.DEFERRED):
        return
    if attempt and attempt.outcome is Outcome.DEFERRED and record.state is not TaskState.RUNNING:
        attempt.outcome, attempt.reason, attempt.ended_at = Outcome.INTERRUPTED, reason or "it was cleared", state.now
        state.save(attempt)
    record.waiting = None
    if to is not TaskState.UP_FOR_RETRY:
        state.emit(SetTimer(ExpiryDue(record.run, record.task_id, record.map_index), None))


def begin_try(state: State, task: LiveTask) -> Attempt:
    record, spec, attempt_id = task.record, task.spec, state.next_id(Attempt)
    if record.try_number:
        state.save(Deletion(XCom, {"run": record.run, "task_id": spec.task_id, "map_index": record.map_index}))
    record.try_number += 1
    record.started_at, record.ended_at, record.pid, record.log_id = state.now, None, None, attempt_id
    if spec.sensing and record.sensing_since is None:
        record.sensing_since = state.now
    which = task.run.dag.dag_id, record.task_id, record.map_index, record.try_number
    return Attempt(attempt_id, record.run, *which, state.now, attempt_id, spec.pool, spec.pool_slots)


def set_retry_timer(state: State, record: TaskInstance) -> None:
    state.emit(SetTimer(RetryDue(record.run, record.task_id, record.map_index), record.retry_at))


def finish(state: State, task: LiveTask, to: TaskState, reason: str | None = None) -> None:
    run = task.run
    move(state, task, to, reason)
    _count(task, TaskState.NONE, -1)
    _count(task, to, 1)
    _note_skips(task)
    affected = [*task.spec.downstream, *task.record.skips]
    if task.spec.is_setup:
        affected += [spec.task_id for spec in run.graph.tasks.values() if task.spec.task_id in spec.setups]
    state.tasks_to_judge.extend((run, task_id, _lane(task, task_id)) for task_id in affected)
    if not run.unfinished:
        state.runs_to_end.append(run)
    wake_later_runs(state, run.dag, run.record.id)


def wake_later_runs(state: State, dag: LiveDag, run_id: int) -> None:
    """Those with a task that depends on this run."""
    for waiting in dag.awaiting_past.pop(run_id, ()):
        state.emit(SetTimer(PastDue(waiting), state.now))


def _lane(task: LiveTask, other_id: str) -> int:
    """Which index of the other task this instance bears on; NOT_MAPPED for all."""
    return task.record.map_index if readiness.share_lanes(task.spec, task.run.graph.tasks[other_id]) else NOT_MAPPED


def _count(task: LiveTask, task_state: TaskState, change: int) -> None:
    run, counted = task.run, readiness.counted(task_state)
    if counted is TaskState.NONE:
        run.unfinished += change
    for task_id in task.spec.downstream:
        if not readiness.share_lanes(task.spec, run.graph.tasks[task_id]):
            run.upstream_states[task_id][counted] += change


def _note_skips(task: LiveTask) -> None:
    task.record.skips = [task_id for task_id in task.record.skips if task_id in task.run.graph.tasks]
    for task_id in task.record.skips:
        task.run.skipped_by[task_id, _lane(task, task_id)] = task.record.task_id
