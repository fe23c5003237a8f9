"""A run's task instances coming, changing state and going, with the counts that others are judged by."""

from evflow.core import readiness
from evflow.core.effects import SetTimer
from evflow.core.inputs import PastDue, RetryDue
from evflow.core.records import NOT_MAPPED, Deletion, TaskInstance
from evflow.core.state import LiveDag, LiveRun, LiveTask, State
from evflow.core.states import FINISHED_TASK_STATES, TASK_TRANSITIONS, TaskState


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
    if to in FINISHED_TASK_STATES:
        record.started_at, record.ended_at = record.started_at or state.now, state.now
    record.state, record.reason, record.updated_at = to, reason, state.now
    state.save(record)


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
