"""`depends_on_past` and `wait_for_downstream`: tasks that wait for the run before theirs."""

from collections import defaultdict

from evflow.core.effects import SetTimer
from evflow.core.history import RunBefore, WholeRun
from evflow.core.inputs import PastDue
from evflow.core.records import NOT_MAPPED, Run, TaskInstance
from evflow.core.specs import TaskSpec
from evflow.core.state import LiveDag, LiveTask, State
from evflow.core.states import TaskState

_IN_ORDER = (TaskState.SUCCESS, TaskState.SKIPPED, TaskState.REMOVED)


def holds_back(state: State, task: LiveTask) -> bool:
    """The step has already made changes, so it cannot read history itself; an input of its own does that."""
    run, task_id = task.run, task.spec.task_id
    if task.spec.depends_on_past and task_id not in run.past_holds:
        run.past_holds[task_id] = "the run before is being looked at"
        state.emit(SetTimer(PastDue(run.record.id), state.now))
    return run.past_holds.get(task_id) is not None


def look_again(state: State, dag: LiveDag) -> None:
    """After a change that may make another run the one before, or take a waiting task out of the DAG."""
    for run in dag.running.values():
        if any(run.past_holds.values()):
            state.emit(SetTimer(PastDue(run.record.id), state.now))


def past_due(state: State, due: PastDue) -> None:
    run = state.runs.get(due.run)
    if run is None:
        return
    spec = run.dag.spec
    # With catch-up, manual runs are no part of the sequence.
    before = state.recall(RunBefore(spec.dag_id, run.record.logical_date, bool(spec.catchup and spec.timetable)))
    earlier = _instances_of(state, before) if before else {}
    for task_id in [task_id for task_id, hold in run.past_holds.items() if hold]:
        hold = _hold(run.graph.tasks[task_id], before, earlier) if before and task_id in spec.graph.tasks else None
        run.past_holds[task_id] = hold
        if hold and before:
            run.dag.awaiting_past[before.id].add(due.run)
        else:
            state.tasks_to_judge.append((run, task_id, NOT_MAPPED))


def _instances_of(state: State, run: Run) -> dict[str, list[TaskInstance]]:
    if live := state.runs.get(run.id):
        records = [task.record for task in live.instances()]
    else:
        contents = state.recall(WholeRun(run.dag_id, run.run_id))
        records = contents.instances if contents else []
    by_task = defaultdict(list)
    for record in records:
        by_task[record.task_id].append(record)
    return by_task


def _hold(spec: TaskSpec, before: Run, earlier: dict[str, list[TaskInstance]]) -> str | None:
    for task_id in [spec.task_id, *(spec.downstream if spec.wait_for_downstream else ())]:
        if any(record.state not in _IN_ORDER for record in earlier.get(task_id, ())):
            return f"it depends on the past, and task {task_id} has not succeeded in the run {before.run_id}"
    return None
