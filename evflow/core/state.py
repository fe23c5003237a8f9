"""What the core holds in memory, and the step that it is working on."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evflow.core.effects import Effect
from evflow.core.history import Facts, NeedFacts, Question
from evflow.core.instants import Instant, Interval
from evflow.core.ready_queue import ReadyQueue
from evflow.core.records import (
    Attempt,
    Change,
    Dag,
    Dataset,
    Definition,
    Delivery,
    Event,
    ImportFailure,
    Record,
    Run,
    TaskInstance,
)
from evflow.core.refusals import UnknownDag
from evflow.core.specs import DagSpec, Graph, TaskSpec
from evflow.core.states import TaskState
from evflow.core.timetable import Timetable, TimetableFactory

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Options:
    timetable_for: TimetableFactory
    parallelism: int = 32
    start_paused: bool = False


@dataclass(eq=False)
class LiveDag:
    record: Dag
    definition: Definition
    timetable: Timetable | None = None
    next_interval: Interval | None = None
    loaded: bool = False  # whether this server has seen its file define it
    queued: list[LiveRun] = field(default_factory=list)  # by logical date
    running: dict[int, LiveRun] = field(default_factory=dict)
    pending: deque[tuple[Delivery, Event]] = field(default_factory=deque)  # in sequence
    pending_by_uri: Counter[str] = field(default_factory=Counter)  # no zero counts
    attempts: int = 0

    @property
    def dag_id(self) -> str:
        return self.record.dag_id

    @property
    def spec(self) -> DagSpec:
        return self.definition.spec


@dataclass(eq=False)
class LiveDataset:
    record: Dataset
    mentioned_by: dict[str, LiveDag] = field(default_factory=dict)
    consumers: dict[str, LiveDag] = field(default_factory=dict)


@dataclass(eq=False)
class LiveRun:
    record: Run
    dag: LiveDag
    graph: Graph
    events: list[Event]
    tasks: dict[tuple[str, int], LiveTask] = field(default_factory=dict)  # by task id and map index
    unfinished: int = 0
    # How each task's upstream tasks have ended, so that judging a wide fan-in never walks it.
    ended_upstream: defaultdict[str, Counter[TaskState]] = field(default_factory=lambda: defaultdict(Counter))


@dataclass(eq=False)
class LiveTask:
    record: TaskInstance
    run: LiveRun
    spec: TaskSpec
    attempt: LiveAttempt | None = None


@dataclass(eq=False)
class LiveAttempt:
    record: Attempt
    dag: LiveDag
    task: LiveTask | None  # None once superseded: it keeps its slot until it ends, but its reports change nothing


@dataclass
class Step:
    """What one input leads to. Its effects and its reply must wait until its changes are committed."""

    changes: dict[int, Change] = field(default_factory=dict)  # by object identity, in the order first touched
    effects: list[Effect] = field(default_factory=list)
    new_runs: list[Run] = field(default_factory=list)
    reply: Any = None


@dataclass
class State:
    options: Options
    dags: dict[str, LiveDag] = field(default_factory=dict)
    datasets: dict[str, LiveDataset] = field(default_factory=dict)
    import_failures: dict[str, ImportFailure] = field(default_factory=dict)
    runs: dict[int, LiveRun] = field(default_factory=dict)
    attempts: dict[int, LiveAttempt] = field(default_factory=dict)
    ready: ReadyQueue[LiveTask] = field(default_factory=ReadyQueue)
    last_ids: Counter[type[Record]] = field(default_factory=Counter)
    stopping: bool = False

    now: Instant = 0
    facts: Facts = field(default_factory=dict)
    step: Step = field(default_factory=Step)
    # What the step still has to look at. Queues stand in for recursion, as a chain may be of any length.
    dags_to_review: dict[str, LiveDag] = field(default_factory=dict)
    tasks_to_judge: deque[LiveTask] = field(default_factory=deque)
    runs_to_end: deque[LiveRun] = field(default_factory=deque)

    def save(self, change: Change) -> None:
        self.step.changes[id(change)] = change

    def emit(self, effect: Effect) -> None:
        self.step.effects.append(effect)

    def review(self, dag: LiveDag) -> None:
        """Something has changed that may let the DAG start a run or a task."""
        self.dags_to_review[dag.dag_id] = dag

    def next_id(self, kind: type[Record]) -> int:
        self.last_ids[kind] += 1
        return self.last_ids[kind]

    def recall(self, question: Question[Answer], *also: Question[Any]) -> Answer:
        """Answer a question about history. Questions that will follow go in `also`, to be read in the same trip."""
        if missing := [each for each in (question, *also) if each not in self.facts]:
            raise NeedFacts(missing)
        answer: Answer = self.facts[question]
        return answer

    def active_dag(self, dag_id: str) -> LiveDag:
        dag = self.dags.get(dag_id)
        if dag is None or not dag.record.is_active:
            raise UnknownDag(dag_id)
        return dag
