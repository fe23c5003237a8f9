"""Building a running task's context."""

import os
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from importlib import import_module
from typing import Any

import pendulum

from evflow.core.instants import iso
from evflow.core.records import Launch
from evflow.core.states import RunState
from evflow.exceptions import NotFoundError
from evflow.protocol.requests import FindEvents
from evflow.sdk.arguments import NOT_GIVEN
from evflow.sdk.connections import Connection
from evflow.sdk.context import Context, Lazy
from evflow.sdk.dag import DAG
from evflow.sdk.events import Event, InletEvents, OutletEvents, TriggeringEvents, find_events
from evflow.sdk.operator import BaseOperator
from evflow.sdk.runs import DagRun, TaskInstance
from evflow.sdk.timetables import CronDataIntervalTimetable, DeltaDataIntervalTimetable
from evflow.sdk.variables import Variable

_OF_LAST_SUCCESS = {
    "prev_execution_date_success": "logical_date",
    "prev_start_date_success": "start_date",
    "prev_end_date_success": "end_date",
    "prev_data_interval_start_success": "data_interval_start",
    "prev_data_interval_end_success": "data_interval_end",
}


class _Accessor:
    """`var.value.name`, `conn.name`, and `.get(name, default)`."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._find(name)

    def get(self, key: str, default: Any = NOT_GIVEN) -> Any:
        try:
            return self._find(key)
        except (KeyError, NotFoundError):
            if default is NOT_GIVEN:
                raise
            return default


class ConnectionAccessor(_Accessor):
    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, default)


_VARIABLES = {"value": _Accessor(Variable.get), "json": _Accessor(lambda key: Variable.get(key, deserialize_json=True))}


def make_context(launch: Launch, dag: DAG, task: BaseOperator | None) -> Context:
    """`task` is None only for the callback of a DAG that has no task."""
    run, ts = DagRun(launch.run, dag), iso(launch.run.logical_date)
    ts_nodash = ts[:19].replace("-", "").replace(":", "")
    context = Context(
        dag=dag,
        dag_run=run,
        run_id=run.run_id,
        partition=launch.run.partition,
        logical_date=run.logical_date,
        execution_date=run.logical_date,
        data_interval_start=run.data_interval_start,
        data_interval_end=run.data_interval_end,
        ds=ts[:10],
        ds_nodash=ts_nodash[:8],
        ts=ts,
        ts_nodash=ts_nodash,
        ts_nodash_with_tz=ts.replace("-", "").replace(":", ""),
        var=_VARIABLES,
        conn=ConnectionAccessor(Connection.get),
        macros=Lazy(lambda: import_module("airflow.macros" if dag._dialect.is_airflow else "evflow.sdk.macros")),
        conf=Lazy(lambda: import_module("evflow.compat.configuration").conf),
        test_mode=False,
        expanded_ti_count=launch.map_length,
        params=Lazy(lambda: (context.get("task") or dag).params._with_conf(run.conf)),
        **_events(launch, dag),
        **_other_dates(dag, run),
    )
    if task:
        instance = TaskInstance(run, task.task_id, launch.map_index, launch.try_number)
        instance._sensing_since, instance._pid = launch.sensing_since, None if launch.callback else os.getpid()
        context.update(
            task=task,
            ti=instance,
            task_instance=instance,
            task_instance_key_str=f"{dag.dag_id}__{task.task_id}__{ts_nodash[:8]}",
            map_index_template=task.map_index_template,
            inlets=task.inlets,
            inlet_events=InletEvents(task.inlets),
            outlets=task.outlets,
            outlet_events=OutletEvents(task.outlets, launch.run.partition, is_strict=not dag._dialect.is_airflow),
        )
    return context


def _events(launch: Launch, dag: DAG) -> dict[str, Lazy]:
    @cache
    def events() -> list[Event]:
        return find_events(FindEvents(launch.run.id)) if launch.events is None else list(map(Event.of, launch.events))

    def grouped(*, by_dataset: bool) -> Lazy:
        return Lazy(lambda: TriggeringEvents(events(), dag._on._condition._datasets() if dag._on else (), by_dataset))

    return {
        "events": Lazy(events),
        "triggering_dataset_events": grouped(by_dataset=False),
        "triggering_asset_events": grouped(by_dataset=True),
    }


def _other_dates(dag: DAG, run: DagRun) -> dict[str, Lazy]:
    @cache
    def following() -> pendulum.DateTime | None:
        if run.external_trigger:
            return run.logical_date
        tick = dag.next_dagrun_info(dag.get_run_data_interval(run), restricted=False)
        return tick.logical_date if tick else None

    @cache
    def preceding() -> pendulum.DateTime | None:
        if run.external_trigger:
            return run.logical_date
        if not isinstance(dag.timetable, CronDataIntervalTimetable | DeltaDataIntervalTimetable):
            return None
        return dag.timetable.infer_manual_data_interval(run_after=run.logical_date).start

    last_success = cache(lambda: run.get_previous_dagrun(RunState.SUCCESS))

    def of_last_success(attribute: str) -> Lazy:
        return Lazy(lambda: getattr(last_success(), attribute, None))

    return {
        "next_execution_date": Lazy(following),
        "prev_execution_date": Lazy(preceding),
        **_days("next", following),
        **_days("prev", preceding),
        **_days("yesterday", lambda: run.logical_date - timedelta(days=1)),
        **_days("tomorrow", lambda: run.logical_date + timedelta(days=1)),
        **{key: of_last_success(attribute) for key, attribute in _OF_LAST_SUCCESS.items()},
    }


def _days(prefix: str, date: Callable[[], datetime | None]) -> dict[str, Lazy]:
    def written(form: str) -> Lazy:
        return Lazy(lambda: (moment := date()) and moment.strftime(form))

    return {f"{prefix}_ds": written("%Y-%m-%d"), f"{prefix}_ds_nodash": written("%Y%m%d")}
