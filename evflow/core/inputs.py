"""Everything that can happen to the core. Requests are named as orders, reports in the past tense."""

from dataclasses import dataclass, field

from evflow.core.instants import Instant, Interval
from evflow.core.plain import Json
from evflow.core.specs import DagSpec
from evflow.core.states import Outcome


class Input:
    pass


# The server


@dataclass(frozen=True)
class ServerStarted(Input):
    """No attempt of an earlier server is alive any more."""


@dataclass(frozen=True)
class CoreRebuilt(Input):
    """A commit failed. The attempts that the store knows of are still running."""

    loaded: frozenset[str]
    stopping: bool


@dataclass(frozen=True)
class StopServer(Input):
    pass


@dataclass(frozen=True)
class DagsChanged(Input):
    defined: list[DagSpec] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    errors: dict[str, str | None] = field(default_factory=dict)  # by file; None clears one


# Users


@dataclass(frozen=True)
class PostEvent(Input):
    uri: str
    extra: dict[str, Json] = field(default_factory=dict)
    partition: str | None = None
    fingerprint: str | None = None
    idempotency_key: str | None = None


@dataclass(frozen=True)
class TriggerRun(Input):
    dag_id: str
    run_id: str | None = None
    logical_date: Instant | None = None
    interval: Interval | None = None
    conf: dict[str, Json] = field(default_factory=dict)
    note: str | None = None


@dataclass(frozen=True)
class CancelRun(Input):
    dag_id: str
    run_id: str


@dataclass(frozen=True)
class SetPaused(Input):
    dag_id: str
    paused: bool


# Workers


@dataclass(frozen=True)
class OutletEvent:
    extra: dict[str, Json] = field(default_factory=dict)
    partition: str | None = None
    fingerprint: str | None = None


@dataclass(frozen=True)
class AttemptBegan(Input):
    """The task's own code began at `at`, from when its timeout counts."""

    attempt_id: int
    pid: int
    at: Instant


@dataclass(frozen=True)
class PushXCom(Input):
    attempt_id: int
    key: str
    value: str


@dataclass(frozen=True)
class AttemptEnded(Input):
    attempt_id: int
    outcome: Outcome
    reason: str | None = None
    xcoms: dict[str, str] = field(default_factory=dict)  # what the task returned
    outlets: dict[str, OutletEvent] = field(default_factory=dict)  # by URI
    pid: int | None = None


# Files


@dataclass(frozen=True)
class FileVersion:
    path: str  # as in SeenFile.path
    stamp: str
    fingerprint: str
    extra: dict[str, Json]


@dataclass(frozen=True)
class FileSettled(Input):
    uri: str
    version: FileVersion


@dataclass(frozen=True)
class FilesVanished(Input):
    dag_ids: list[str]
    paths: list[str]


@dataclass(frozen=True)
class BaselineTaken(Input):
    """These files were there before a DAG subscribed with `existing=False`."""

    uri: str
    dag_id: str
    versions: list[FileVersion]


# Timers. Each is checked against the state when it fires, so a stale one does nothing.


@dataclass(frozen=True)
class TickDue(Input):
    dag_id: str


@dataclass(frozen=True)
class ReviewDue(Input):
    dag_id: str


@dataclass(frozen=True)
class RetryDue(Input):
    run: int
    task_id: str
    map_index: int


@dataclass(frozen=True)
class DeadlinePassed(Input):
    attempt_id: int
