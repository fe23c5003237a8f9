"""The dataset bus: an event becomes one delivery for each DAG that subscribes to its dataset."""

import hashlib
import json
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from evflow.core.history import EventDetail, PostWithKey
from evflow.core.inputs import PostEvent
from evflow.core.records import Deletion, Delivery, Event, IdempotencyKey, SeenFile
from evflow.core.refusals import KeyReused, UnknownDataset
from evflow.core.state import LiveDag, LiveDataset, State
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
    if dataset is None or not dataset.mentioned_by:
        raise UnknownDataset(post.uri)
    event = add_event(
        state, dataset, EventSource.API, extra=post.extra, partition=post.partition, fingerprint=post.fingerprint
    )
    if key is not None:
        state.save(IdempotencyKey(key, _hash(post), event.id, state.now))
    deliveries = [deliver(state, event, dag) for dag in dataset.consumers.values()]
    return Posted(EventDetail(event, deliveries, state.step.new_runs), duplicate=False)


def _hash(post: PostEvent) -> str:
    body = json.dumps([post.uri, post.extra, post.partition, post.fingerprint], sort_keys=True)
    return hashlib.sha256(body.encode()).hexdigest()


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
        hold(dag, delivery, event)
        state.review(dag)
    return delivery


def hold(dag: LiveDag, delivery: Delivery, event: Event) -> None:
    dag.pending.append((delivery, event))
    dag.pending_by_uri[event.dataset_uri] += 1


def take_pending(dag: LiveDag, at_most: int | None = None) -> list[tuple[Delivery, Event]]:
    """Remove the oldest pending deliveries. The caller must settle each one."""
    count = len(dag.pending) if at_most is None else min(at_most, len(dag.pending))
    taken = [dag.pending.popleft() for _ in range(count)]
    for _, event in taken:
        dag.pending_by_uri[event.dataset_uri] -= 1
        if not dag.pending_by_uri[event.dataset_uri]:
            del dag.pending_by_uri[event.dataset_uri]
    return taken


def drop_pending(state: State, dag: LiveDag, uris: Container[str], reason: str) -> None:
    for delivery, event in take_pending(dag):
        if event.dataset_uri not in uris:
            hold(dag, delivery, event)
            continue
        delivery.state, delivery.reason = DeliveryState.DROPPED, reason
        state.save(delivery)
        if event.source_file is not None and event.fingerprint is not None:
            # The DAG never got this version, so a later glob that matches the file must still hand it over.
            where = {"path": event.source_file, "dag_id": dag.dag_id, "fingerprint": event.fingerprint}
            state.save(Deletion(SeenFile, dict(where)))
