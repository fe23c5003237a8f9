"""The objects in a running task's context."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pendulum

from evflow.core import inputs, records
from evflow.core.instants import Instant, to_datetime
from evflow.core.names import clean_label, normalise_uri
from evflow.core.records import RETURN_VALUE, Launch
from evflow.exceptions import EvflowError
from evflow.protocol import values
from evflow.protocol.documents import check_document
from evflow.protocol.messages import PullXComs, Push
from evflow.sdk.context import Context
from evflow.sdk.datasets import Dataset
from evflow.sdk.operator import BaseOperator
from evflow.worker.channel import Channel


def _date(instant: Instant) -> pendulum.DateTime:
    moment = to_datetime(instant)
    return pendulum.DateTime(*moment.timetuple()[:6], moment.microsecond, tzinfo=pendulum.UTC)


@dataclass(frozen=True)
class Event:
    """An event that the run consumes."""

    id: int
    dataset_uri: str
    timestamp: pendulum.DateTime
    extra: dict[str, Any]
    partition: str | None
    fingerprint: str | None
    source: str
    source_dag_id: str | None
    source_run_id: str | None
    source_task_id: str | None
    source_map_index: int

    @classmethod
    def of(cls, record: records.Event) -> "Event":
        fields: dict[str, Any] = {name: getattr(record, name) for name in cls.__annotations__}
        fields.update(timestamp=_date(record.timestamp), source=record.source.value)
        return cls(**fields)


@dataclass(slots=True)
class OutletEvent:
    """The event that an outlet gets if the task succeeds."""

    extra: dict[str, Any] = field(default_factory=dict)
    partition: str | None = None
    fingerprint: str | None = None

    def checked(self, uri: str) -> inputs.OutletEvent:
        labels = {"partition": self.partition, "fingerprint": self.fingerprint}
        try:
            check_document("extra", self.extra)
            clean = {name: None if label is None else clean_label(name, label) for name, label in labels.items()}
        except ValueError as error:
            raise EvflowError(f"In outlet_events[{uri!r}], {error}.") from None
        return inputs.OutletEvent(self.extra, **clean)


class OutletEvents:
    def __init__(self, outlets: Iterable[Dataset]) -> None:
        self._events = {outlet.uri: OutletEvent() for outlet in outlets}

    def __getitem__(self, dataset: Dataset | str) -> OutletEvent:
        uri = dataset.uri if isinstance(dataset, Dataset) else normalise_uri(dataset)
        if uri not in self._events:
            raise EvflowError(f"{uri!r} is not an outlet of this task. Add it to outlets=[...].")
        return self._events[uri]

    def _checked(self) -> dict[str, inputs.OutletEvent]:
        return {uri: event.checked(uri) for uri, event in self._events.items()}


class DagRun:
    def __init__(self, record: records.Run) -> None:
        self.dag_id = record.dag_id
        self.run_id = record.run_id
        self.run_type = record.run_type.value
        self.conf = record.conf
        self.logical_date = _date(record.logical_date)
        self.data_interval_start, self.data_interval_end = map(_date, record.interval)


class TaskInstance:
    def __init__(self, launch: Launch, channel: Channel) -> None:
        self.dag_id = launch.run.dag_id
        self.run_id = launch.run.run_id
        self.task_id = launch.task_id
        self.map_index = launch.map_index
        self.try_number = launch.try_number
        self._channel = channel

    def xcom_push(self, key: str, value: Any) -> None:
        """The value is stored by the time this returns."""
        self._channel.ask(Push(clean_label("An XCom's key", key), values.encode(value)))

    def xcom_pull(
        self, task_ids: str | Iterable[str] | None = None, *, key: str = RETURN_VALUE, default: Any = None
    ) -> Any:
        """One task's value, a list of several tasks' values, or with no task named, the latest under the key."""
        wanted = None if task_ids is None else [task_ids] if isinstance(task_ids, str) else list(task_ids)
        found = {xcom.task_id: xcom.value for xcom in self._channel.ask(PullXComs(wanted, key)).xcoms}
        if wanted is None or isinstance(task_ids, str):
            return values.decode(*found.values()) if found else default
        return [values.decode(found[task_id]) for task_id in wanted if task_id in found]


def make_context(launch: Launch, task: BaseOperator, channel: Channel) -> Context:
    run, instance = DagRun(launch.run), TaskInstance(launch, channel)
    ts = to_datetime(launch.run.logical_date).isoformat()
    return {
        "dag": task.dag,
        "dag_run": run,
        "data_interval_end": run.data_interval_end,
        "data_interval_start": run.data_interval_start,
        "ds": ts[:10],
        "ds_nodash": ts[:10].replace("-", ""),
        "events": [Event.of(record) for record in launch.events or ()],
        "logical_date": run.logical_date,
        "outlet_events": OutletEvents(task.outlets),
        "outlets": task.outlets,
        "partition": launch.run.partition,
        "run_id": run.run_id,
        "task": task,
        "task_instance": instance,
        "ti": instance,
        "ts": ts,
        "ts_nodash": ts[:19].replace("-", "").replace(":", ""),
    }
