"""The dataset bus: an event becomes one delivery for each DAG that subscribes to its dataset."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from evflow.core.history import EventDetail, PostWithKey
from evflow.core.inputs import DropPending, PostEvent
from evflow.core.records import Dataset, Deletion, Delivery, Event, IdempotencyKey, SeenFile
from evflow.core.refusals import KeyReused, UnknownDataset
from evflow.core.specs import DatasetSpec
from evflow.core.state import LiveDag, LiveDataset, Pending, State
from evflow.core.states import DeliveryState, EventSource


@dataclass(frozen=True)
class Posted:
    detail: EventDetail
    duplicate: bool


def post_event(state: State, post: PostEvent) -> Posted:
    key = post.idempotency_key
    if key is not None and (earlier := state.recall(PostWithKey(key))):
        if earlier.request_hash != _hash(post):
            raise KeyReused(
                f"The Idempotency-Key {key!r} was used for event {earlier.detail.event.id}, which had another body. "
                "Send the same body, or a new key."
            )
        return Posted(earlier.detail, duplicate=True)

    dataset = state.datasets.get(post.uri)
    if dataset is None or not dataset.is_known:
        raise UnknownDataset(post.uri)
    event = add_event(
        state, dataset, EventSource.API, extra=post.extra, partition=post.partition, fingerprint=post.fingerprint
    )
    if key is not None:
        state.save(IdempotencyKey(key, _hash(post), event.id, state.now))
    deliveries = [deliver(state, event, dag) for dag in consumers_of(state, dataset)]
    return Posted(EventDetail(event, deliveries, state.step.new_runs), duplicate=False)


def _hash(post: PostEvent) -> str:
    body = json.dumps([post.uri, post.extra, post.partition, post.fingerprint], sort_keys=True)
    return hashlib.sha256(body.encode()).hexdigest()


def declare(state: State, declared: DatasetSpec) -> LiveDataset:
    dataset = state.datasets.get(declared.uri)
    if dataset is None:
        record = Dataset(state.next_id(Dataset), declared.uri, declared.extra, state.now, state.now)
        dataset = state.datasets[declared.uri] = LiveDataset(record)
        state.save(record)
    elif declared.extra and declared.extra != dataset.record.extra:
        dataset.record.extra, dataset.record.updated_at = declared.extra, state.now
        state.save(dataset.record)
    return dataset


def consumers_of(state: State, dataset: LiveDataset) -> list[LiveDag]:
    through_aliases = (dag for alias in dataset.record.aliases for dag in state.datasets[alias].consumers.values())
    return list(dict.fromkeys([*dataset.consumers.values(), *through_aliases]))


def add_event(state: State, dataset: LiveDataset, source: EventSource, **fields: Any) -> Event:
    event = Event(state.next_id(Event), dataset.record.id, dataset.record.uri, state.now, source, **fields)
    state.save(event)
    return event


def deliver(state: State, event: Event, dag: LiveDag, *, filtered_because: str | None = None) -> Delivery:
    delivery = Delivery(state.next_id(Delivery), event.id, dag.dag_id)
    state.save(delivery)
    if filtered_because:
        delivery.state, delivery.reason = DeliveryState.FILTERED, filtered_because
    else:
        hold(state, dag, delivery, event)
        state.review(dag)
    return delivery


def hold(state: State, dag: LiveDag, delivery: Delivery, event: Event) -> bool:
    """False if the event counts for none of the DAG's inputs."""
    names = [event.dataset_uri, *state.datasets[event.dataset_uri].record.aliases]
    if inputs := [name for name in names if dag.dag_id in state.datasets[name].consumers]:
        dag.pending.append(Pending(delivery, event, inputs))
        dag.pending_by_uri.update(inputs)
    return bool(inputs)


def take_pending(dag: LiveDag, at_most: int | None = None) -> list[Pending]:
    """Remove the oldest pending deliveries. The caller must settle each one."""
    count = len(dag.pending) if at_most is None else min(at_most, len(dag.pending))
    taken = [dag.pending.popleft() for _ in range(count)]
    dag.pending_by_uri -= Counter(name for pending in taken for name in pending.inputs)
    return taken


def drop_pending(state: State, request: DropPending) -> int:
    dag = state.active_dag(request.dag_id)
    before = len(dag.pending)
    for delivery, event, _ in take_pending(dag):
        if request.uri in (None, event.dataset_uri) and (request.before is None or event.timestamp < request.before):
            _drop(state, delivery, "it was dropped on request")
        else:
            hold(state, dag, delivery, event)
    return before - len(dag.pending)


def drop_unwanted(state: State, dag: LiveDag, reason: str) -> None:
    """After the DAG's inputs have changed."""
    for delivery, event, _ in take_pending(dag):
        if hold(state, dag, delivery, event):
            continue
        _drop(state, delivery, reason)
        if event.source_file is not None and event.fingerprint is not None:
            # The DAG never got this version, so a later glob that matches the file must still hand it over.
            where = {"path": event.source_file, "dag_id": dag.dag_id, "fingerprint": event.fingerprint}
            state.save(Deletion(SeenFile, dict(where)))


def _drop(state: State, delivery: Delivery, reason: str) -> None:
    delivery.state, delivery.reason = DeliveryState.DROPPED, reason
    state.save(delivery)
