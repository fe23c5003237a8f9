"""How task instances and their tries are shown."""

import json
import os
from dataclasses import replace
from typing import TypedDict

from evflow.core import holds
from evflow.core.instants import SECOND, iso
from evflow.core.plain import Json
from evflow.core.records import Attempt, TaskInstance
from evflow.core.state import State
from evflow.core.states import BETWEEN_TRIES, Outcome, TaskState
from evflow.store.queries import InstanceDetail
from evflow.web.http import Time, time
from evflow.web.tasks import DEFAULT_QUEUE

_STATE_AFTER = {
    None: TaskState.RUNNING,
    Outcome.DEFERRED: TaskState.DEFERRED,
    Outcome.SUCCESS: TaskState.SUCCESS,
    Outcome.SKIPPED: TaskState.SKIPPED,
}


class TryView(TypedDict):
    dag_id: str
    dag_run_id: str
    task_id: str
    task_display_name: str
    map_index: int
    state: TaskState | None
    try_number: int
    max_tries: int
    operator: str
    queued_when: Time | None
    start_date: Time | None
    end_date: Time | None
    duration: float | None
    hostname: str
    unixname: str
    pid: int | None
    pool: str
    pool_slots: int
    queue: str
    priority_weight: int
    executor: str | None
    executor_config: str
    reason: str | None


class InstanceView(TryView):
    execution_date: Time
    note: str | None
    rendered_fields: dict[str, Json]
    rendered_map_index: str | None
    retries_used: int
    sla_miss: None
    trigger: None
    triggerer_job: None


def waiting_reason(state: State, detail: InstanceDetail) -> str | None:
    instance, run = detail.instance, state.runs.get(detail.run.id)
    live = run.tasks.get(instance.task_id, {}).get(instance.map_index) if run else None
    return holds.task_hold(state, live) if live else None


def instance_view(state: State, detail: InstanceDetail) -> InstanceView:
    instance = detail.instance
    return {
        **_try_view(detail, instance),
        "reason": waiting_reason(state, detail) or instance.reason,
        "execution_date": iso(detail.run.logical_date),
        "note": instance.note,
        "rendered_fields": instance.rendered,
        "rendered_map_index": instance.map_label,
        "retries_used": instance.retries_used,
        "sla_miss": None,
        "trigger": None,
        "triggerer_job": None,
    }


def try_views(detail: InstanceDetail, attempts: list[Attempt]) -> list[TryView]:
    """The instance itself stands for its current try, which may have been marked or have needed no worker."""
    instance = detail.instance
    tries = {attempt.try_number: _as_instance(instance, attempt) for attempt in attempts}
    if not tries or instance.state not in BETWEEN_TRIES:
        tries[instance.try_number] = instance
    return [_try_view(detail, each) for each in tries.values()]


def _as_instance(instance: TaskInstance, attempt: Attempt) -> TaskInstance:
    return replace(
        instance,
        state=_STATE_AFTER.get(attempt.outcome, TaskState.FAILED),
        reason=attempt.reason,
        try_number=attempt.try_number,
        scheduled_at=None,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        pid=None,
        host=attempt.host,
    )


def _try_view(detail: InstanceDetail, instance: TaskInstance) -> TryView:
    spec, started, ended = detail.spec, instance.started_at, instance.ended_at
    return {
        "dag_id": detail.run.dag_id,
        "dag_run_id": detail.run.run_id,
        "task_id": instance.task_id,
        "task_display_name": spec.display.get("name") or instance.task_id,
        "map_index": instance.map_index,
        "state": None if instance.state is TaskState.NONE else instance.state,
        "try_number": instance.try_number,
        "max_tries": detail.instance.max_tries(detail.spec.retries),
        "operator": spec.operator,
        "queued_when": time(instance.scheduled_at),
        "start_date": time(started),
        "end_date": time(ended),
        "duration": None if started is None or ended is None else (ended - started) / SECOND,
        "hostname": instance.host or (os.uname().nodename if instance.try_number else ""),
        "unixname": os.environ.get("USER", ""),
        "pid": instance.pid,
        "pool": spec.pool,
        "pool_slots": spec.pool_slots,
        "queue": spec.display.get("queue") or DEFAULT_QUEUE,
        "priority_weight": spec.priority,
        "executor": spec.placement.executor if spec.placement else None,
        "executor_config": json.dumps(spec.placement.config if spec.placement else {}),
        "reason": instance.reason,
    }
