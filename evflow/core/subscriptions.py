"""Keeping the datasets' lists of consumers, and the file watches, in step with a DAG's spec."""

from evflow.core import bus, files
from evflow.core.conditions import uris_in
from evflow.core.specs import DagSpec
from evflow.core.state import LiveDag, State


def link_datasets(state: State, dag: LiveDag) -> None:
    for uri in dag.spec.datasets:
        state.datasets[uri].mentioned_by[dag.dag_id] = dag
    for uri in _inputs_of(dag.spec):
        state.datasets[uri].consumers[dag.dag_id] = dag


def resubscribe(state: State, dag: LiveDag, before: DagSpec | None, after: DagSpec | None) -> None:
    for uri in before.datasets if before else ():
        del state.datasets[uri].mentioned_by[dag.dag_id]
        state.datasets[uri].consumers.pop(dag.dag_id, None)
    if after:
        link_datasets(state, dag)
    if set(_inputs_of(before)) == set(_inputs_of(after)):
        return
    bus.drop_unwanted(state, dag, "the DAG no longer subscribes to this dataset" if after else "the DAG was removed")
    for uri, feed in (files.feeds_of(before) | files.feeds_of(after)).items():
        if dag.record.files_since is None:
            dag.record.files_since = state.now
            state.save(dag.record)
        files.watch(state, state.datasets[uri], feed)


def _inputs_of(spec: DagSpec | None) -> list[str]:
    return list(uris_in(spec.subscription.condition)) if spec and spec.subscription else []
