"""What a DAG file declares, as plain data. Specs are stored as JSON, so a new field needs a default."""

from dataclasses import dataclass, field
from typing import Any, Literal

from evflow.core.instants import Duration, Instant
from evflow.core.plain import Json
from evflow.core.trigger_rules import TriggerRule

# A URI, {"all": [conditions]} or {"any": [conditions]}.
Condition = Any


@dataclass(frozen=True)
class TaskSpec:
    task_id: str
    operator: str = "BaseOperator"
    owner: str = "evflow"
    upstream: list[str] = field(default_factory=list)
    downstream: list[str] = field(default_factory=list)
    outlets: list[str] = field(default_factory=list)
    trigger_rule: TriggerRule = TriggerRule.ALL_SUCCESS
    retries: int = 0
    retry_delay: Duration = 0
    timeout: Duration | None = None
    on_interrupt: Literal["rerun", "fail"] = "rerun"
    is_empty: bool = False  # succeeds without a worker


@dataclass(frozen=True)
class Graph:
    id: str  # a hash of the tasks
    tasks: dict[str, TaskSpec]


@dataclass(frozen=True)
class FileFeed:
    """The files that feed a dataset."""

    glob: str
    settle: Duration
    marker: str | None
    existing: bool


@dataclass(frozen=True)
class DatasetSpec:
    uri: str
    extra: dict[str, Json] = field(default_factory=dict)
    files: FileFeed | None = None

    def conflicts_with(self, other: "DatasetSpec") -> bool:
        """A declaration without options agrees with any other."""
        return bool(self.extra and other.extra and self.extra != other.extra)


@dataclass(frozen=True)
class Subscription:
    """How a DAG turns events into runs."""

    condition: Condition
    batch: int | None = None


@dataclass(frozen=True)
class TimetableSpec:
    kind: Literal["cron", "delta", "once"]
    cron: str = ""
    delta: Duration = 0


@dataclass(frozen=True)
class DagSpec:
    dag_id: str
    file: str  # relative to the DAG folder, so that a project can move
    graph: Graph
    line: int = 1
    datasets: dict[str, DatasetSpec] = field(default_factory=dict)  # every one that the DAG mentions, by URI
    subscription: Subscription | None = None
    timetable: TimetableSpec | None = None
    timezone: str = "UTC"  # a zone's name, or a fixed offset such as +02:00
    start_date: Instant | None = None
    end_date: Instant | None = None
    catchup: bool = True
    max_active_runs: int = 16
    max_active_tasks: int = 16
    paused_upon_creation: bool | None = None
    description: str | None = None
    doc_md: str | None = None
    tags: list[str] = field(default_factory=list)

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"
