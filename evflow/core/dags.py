"""DAGs coming, changing and going, with their subscriptions; and pausing them."""

from evflow.core import bus, files, runs, ticks
from evflow.core.conditions import uris_in
from evflow.core.effects import Notice
from evflow.core.inputs import DagsChanged, SetPaused
from evflow.core.records import Dag, Definition, Deletion, ImportFailure
from evflow.core.specs import DagSpec, DatasetSpec
from evflow.core.state import LiveDag, State

MAX_UNASKED_CATCH_UP = 10


def dags_changed(state: State, change: DagsChanged) -> None:
    for file, message in change.errors.items():
        _set_import_failure(state, file, message)
    for spec in change.defined:
        _define(state, spec)
    for dag_id in change.removed:
        _remove(state, state.dags[dag_id])


def set_paused(state: State, request: SetPaused) -> None:
    dag = state.active_dag(request.dag_id)
    if request.paused != bool(dag.record.pause_reason):
        dag.record.pause_reason = "on request" if request.paused else None
        dag.record.failures_in_a_row = 0
        state.save(dag.record)
        ticks.ask_worker(state, dag)
        state.review(dag)


def _set_import_failure(state: State, file: str, message: str | None) -> None:
    known = state.import_failures.get(file)
    if message is not None and (not known or known.message != message):
        failure_id = known.id if known else state.next_id(ImportFailure)
        state.import_failures[file] = ImportFailure(failure_id, file, message, state.now)
        state.save(state.import_failures[file])
    elif message is None and known:
        del state.import_failures[file]
        state.save(Deletion(ImportFailure, {"id": known.id}))


def _define(state: State, spec: DagSpec) -> None:
    dag = state.dags.get(spec.dag_id)
    if dag is None:
        dag = state.dags[spec.dag_id] = LiveDag(Dag(spec.dag_id, state.now), Definition(spec.dag_id, spec, state.now))
        _adopt(state, dag, None)
        dag.record.pause_reason = _reason_to_start_paused(state, dag)
    elif dag.spec != spec or not dag.record.is_active:
        before = dag.spec if dag.record.is_active else None
        dag.definition = Definition(spec.dag_id, spec, state.now)
        _adopt(state, dag, before)
    dag.loaded = True
    ticks.ask_worker(state, dag)
    for run in dag.running.values():
        runs.set_deadline(state, run)
    state.review(dag)


def _adopt(state: State, dag: LiveDag, before: DagSpec | None) -> None:
    spec, record = dag.spec, dag.record
    record.is_active = True
    if before is None or before.timetable != spec.timetable:
        record.timetable_since = state.now
    for change in (spec.graph, record, dag.definition):
        state.save(change)
    for declared in spec.datasets.values():
        bus.declare(state, declared)
    _resubscribe(state, dag, before, spec)
    ticks.adopt_timetable(state, dag)


def _reason_to_start_paused(state: State, dag: LiveDag) -> str | None:
    if state.options.start_paused:
        return "the server was started with --paused"
    if dag.spec.paused_upon_creation is not None:
        return "it has is_paused_upon_creation" if dag.spec.paused_upon_creation else None
    if dag.spec.is_airflow:
        return "Airflow DAGs start paused"
    if ticks.owes_more_than(state, dag, MAX_UNASKED_CATCH_UP):
        return f"it owed more than {MAX_UNASKED_CATCH_UP} catch-up runs when it was found"
    return None


def _remove(state: State, dag: LiveDag) -> None:
    if dag.record.is_active:
        dag.record.is_active = dag.loaded = False
        state.save(dag.record)
        _resubscribe(state, dag, dag.spec, None)
        state.emit(Notice(f"{dag.dag_id}: removed, as no file defines it any more"))


def inputs_of(spec: DagSpec | None) -> dict[str, DatasetSpec]:
    return (
        {uri: spec.datasets[uri] for uri in uris_in(spec.subscription.condition)} if spec and spec.subscription else {}
    )


def link_datasets(state: State, dag: LiveDag) -> None:
    for uri in dag.spec.datasets:
        state.datasets[uri].mentioned_by[dag.dag_id] = dag
    for uri in inputs_of(dag.spec):
        state.datasets[uri].consumers[dag.dag_id] = dag


def _resubscribe(state: State, dag: LiveDag, before: DagSpec | None, after: DagSpec | None) -> None:
    for uri in before.datasets if before else ():
        del state.datasets[uri].mentioned_by[dag.dag_id]
        state.datasets[uri].consumers.pop(dag.dag_id, None)
    if after:
        link_datasets(state, dag)

    old, new = inputs_of(before), inputs_of(after)
    if old.keys() == new.keys():
        return
    reason = "the DAG no longer subscribes to this dataset" if after else "the DAG was removed"
    bus.drop_unwanted(state, dag, reason)
    dag.record.baselines = {uri: since for uri, since in dag.record.baselines.items() if uri in new}
    for uri, declared in (old | new).items():
        if declared.files:
            if uri not in old and not declared.files.existing:
                dag.record.baselines[uri] = state.now
            files.watch(state, state.datasets[uri], declared.files)
