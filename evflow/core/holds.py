"""What keeps work from starting, in words. The core decides by these functions, so reason and decision agree."""

from evflow.core.conditions import in_words, unmet
from evflow.core.instants import iso
from evflow.core.state import LiveDag, LiveRun, LiveTask, State
from evflow.core.states import RunState, TaskState


def dag_hold(state: State, dag: LiveDag) -> str | None:
    """Why the DAG starts neither runs nor tasks."""
    if not dag.record.is_active:
        return "no file defines the DAG any more"
    if dag.record.pause_reason:
        return f"the DAG is paused ({dag.record.pause_reason}); go ahead with: evflow dags unpause {dag.dag_id}"
    if dag.spec.file in state.import_failures:
        return f"{dag.spec.file} fails to import"
    if not dag.loaded:
        return f"{dag.spec.file} is waiting to be loaded"
    return "the server is stopping" if state.stopping else None


def new_run_hold(state: State, dag: LiveDag) -> str | None:
    if hold := dag_hold(state, dag):
        return hold
    if len(dag.running) >= dag.spec.max_active_runs:
        return f"the DAG is at max_active_runs={dag.spec.max_active_runs}"
    return None


def queued_run_hold(state: State, run: LiveRun) -> str | None:
    if run.record.logical_date > max(state.now, run.dag.record.latest_date):
        return f"its logical date, {iso(run.record.logical_date)}, has not come yet"
    return new_run_hold(state, run.dag)


def delivery_hold(state: State, dag: LiveDag) -> str | None:
    """Why the DAG's pending deliveries start no run."""
    if hold := new_run_hold(state, dag):
        return hold
    subscription = dag.spec.subscription
    missing = subscription and unmet(subscription.condition, dag.pending_by_uri)
    return f"waiting for an event on {in_words(missing)}" if missing else None


def dag_task_hold(state: State, dag: LiveDag) -> str | None:
    if hold := dag_hold(state, dag):
        return hold
    if dag.attempts >= dag.spec.max_active_tasks:
        return f"the DAG is at max_active_tasks={dag.spec.max_active_tasks}"
    return None


def slot_hold(state: State) -> str | None:
    if len(state.attempts) >= state.options.parallelism:
        return f"every worker slot is taken (parallelism={state.options.parallelism})"
    return None


def task_hold(state: State, task: LiveTask) -> str | None:
    record = task.record
    if record.state is TaskState.SCHEDULED:
        return dag_task_hold(state, task.run.dag) or slot_hold(state)
    if record.state is TaskState.UP_FOR_RETRY and record.retry_at:
        return f"{record.reason}; it is tried again at {iso(record.retry_at)}"
    if record.state is not TaskState.NONE:
        return None
    if task.run.record.state is RunState.QUEUED:
        return "its run has not started"
    left = len(task.spec.upstream) - task.run.ended_upstream[record.task_id].total()
    return f"waiting for {left} of {len(task.spec.upstream)} upstream tasks (trigger rule {task.spec.trigger_rule})"
