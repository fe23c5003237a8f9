"""Files as events. Each DAG is handed each version of a file once."""

from evflow.core import bus
from evflow.core.effects import WatchFiles
from evflow.core.history import FingerprintsSeen
from evflow.core.inputs import BaselineTaken, FileSettled, FilesVanished, FileVersion
from evflow.core.records import Deletion, SeenFile
from evflow.core.specs import FileFeed
from evflow.core.state import LiveDataset, State
from evflow.core.states import EventSource


def watch(state: State, dataset: LiveDataset, feed: FileFeed) -> None:
    uri = dataset.record.uri
    baselines = {
        dag_id: dag.record.baselines[uri] for dag_id, dag in dataset.consumers.items() if uri in dag.record.baselines
    }
    state.emit(WatchFiles(uri, feed, list(dataset.consumers), baselines))


def file_settled(state: State, report: FileSettled) -> None:
    version, dataset = report.version, state.datasets[report.uri]
    seen = state.recall(FingerprintsSeen(version.path))
    # A report can outlive its watch. A DAG that still owes its baseline gets the file from the next one.
    consumers = [dag for dag in dataset.consumers.values() if report.uri not in dag.record.baselines]
    is_new_to = {dag.dag_id for dag in consumers if seen.get(dag.dag_id) != version.fingerprint}
    for dag in consumers:
        _record(state, dag.dag_id, version)
    if not is_new_to:
        return
    event = bus.add_event(
        state, dataset, EventSource.FILE, extra=version.extra, fingerprint=version.fingerprint, source_file=version.path
    )
    for dag in consumers:
        repeat = None if dag.dag_id in is_new_to else "the DAG has already seen this version of the file"
        bus.deliver(state, event, dag, filtered_because=repeat)


def files_vanished(state: State, report: FilesVanished) -> None:
    for path in report.paths:
        for dag_id in report.dag_ids:
            state.save(Deletion(SeenFile, {"path": path, "dag_id": dag_id}))


def baseline_taken(state: State, report: BaselineTaken) -> None:
    record = state.dags[report.dag_id].record
    if record.baselines.pop(report.uri, None) is not None:
        state.save(record)
        for version in report.versions:
            _record(state, report.dag_id, version)


def _record(state: State, dag_id: str, version: FileVersion) -> None:
    state.save(SeenFile(version.path, dag_id, version.stamp, version.fingerprint))
