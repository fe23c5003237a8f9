"""The values of a task's context that are worked out only if it asks for them."""

from datetime import datetime, timedelta
from functools import cached_property
from importlib import import_module
from typing import Any

from evflow.core.records import Launch
from evflow.core.states import RunState
from evflow.protocol.requests import FindEvents
from evflow.sdk.context import Context, Lazy
from evflow.sdk.dag import DAG
from evflow.sdk.events import Event, TriggeringEvents, find_events
from evflow.sdk.runs import DagRun
from evflow.sdk.timetables import CronDataIntervalTimetable, DeltaDataIntervalTimetable


def _days(date: str) -> tuple[property, property]:
    def written(form: str) -> property:
        return property(lambda self: (moment := getattr(self, date)) and moment.strftime(form))

    return written("%Y-%m-%d"), written("%Y%m%d")


def _of_last_success(attribute: str) -> property:
    return property(lambda self: getattr(self._last_success, attribute, None))


class LazyValues(Lazy):
    def __init__(self, launch: Launch, dag: DAG, run: DagRun, context: Context) -> None:
        self._launch, self._dag, self._run, self._context = launch, dag, run, context

    @property
    def macros(self) -> Any:
        return import_module("airflow.macros" if self._dag._dialect.is_airflow else "evflow.sdk.macros")

    @property
    def conf(self) -> Any:
        return import_module("evflow.compat.configuration").conf

    @property
    def params(self) -> Any:
        return (self._context.get("task") or self._dag).params._with_conf(self._run.conf)

    @cached_property
    def events(self) -> list[Event]:
        events = self._launch.events
        return find_events(FindEvents(self._run.id)) if events is None else list(map(Event._of, events))

    @property
    def triggering_dataset_events(self) -> TriggeringEvents:
        return self._grouped_events(by_dataset=False)

    @property
    def triggering_asset_events(self) -> TriggeringEvents:
        return self._grouped_events(by_dataset=True)

    @cached_property
    def next_execution_date(self) -> datetime | None:
        if self._run.external_trigger:
            return self._run.logical_date
        tick = self._dag.next_dagrun_info(self._dag.get_run_data_interval(self._run), restricted=False)
        return tick.logical_date if tick else None

    @cached_property
    def prev_execution_date(self) -> datetime | None:
        if self._run.external_trigger:
            return self._run.logical_date
        if not isinstance(self._dag.timetable, CronDataIntervalTimetable | DeltaDataIntervalTimetable):
            return None
        return self._dag.timetable.infer_manual_data_interval(run_after=self._run.logical_date).start

    next_ds, next_ds_nodash = _days("next_execution_date")
    prev_ds, prev_ds_nodash = _days("prev_execution_date")
    yesterday_ds, yesterday_ds_nodash = _days("_yesterday")
    tomorrow_ds, tomorrow_ds_nodash = _days("_tomorrow")
    prev_execution_date_success = _of_last_success("logical_date")
    prev_start_date_success = _of_last_success("start_date")
    prev_end_date_success = _of_last_success("end_date")
    prev_data_interval_start_success = _of_last_success("data_interval_start")
    prev_data_interval_end_success = _of_last_success("data_interval_end")

    @property
    def _yesterday(self) -> datetime:
        return self._run.logical_date - timedelta(days=1)

    @property
    def _tomorrow(self) -> datetime:
        return self._run.logical_date + timedelta(days=1)

    @cached_property
    def _last_success(self) -> DagRun | None:
        return self._run.get_previous_dagrun(RunState.SUCCESS)

    def _grouped_events(self, *, by_dataset: bool) -> TriggeringEvents:
        return TriggeringEvents(self.events, self._dag._on._condition._datasets() if self._dag._on else (), by_dataset)


LAZY_KEYS = [name for name in vars(LazyValues) if not name.startswith("_")]
