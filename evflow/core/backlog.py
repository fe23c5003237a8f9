"""How many deliveries a DAG may have pending before posts that would add to them are refused.

Only a post is ever refused, as its sender can try again. A task's outlet and a file are facts that nobody would repeat.
"""

from evflow.core import rules
from evflow.core.conditions import uris_in
from evflow.core.lanes import NO_KEY
from evflow.core.records import Event
from evflow.core.refusals import Overloaded
from evflow.core.state import LiveDag, State

MAX_PENDING_BYTES = 256 * 2**20  # of their events' extras, which are held in memory


def is_full(state: State, dag: LiveDag) -> bool:
    return len(dag.pending) >= state.options.max_pending or dag.pending_bytes >= MAX_PENDING_BYTES


def would_grow(dag: LiveDag, event: Event, names: list[str]) -> bool:
    """`names` are all that a condition may call the event's dataset."""
    subscription = dag.spec.subscription
    assert subscription
    paused_rule = subscription.while_paused if dag.record.pause_reason else "hold"
    if paused_rule == "drop" or rules.objection(subscription, event):
        return False
    lane = dag.lanes.get((event.partition or NO_KEY) if subscription.by_partition else NO_KEY)
    if lane is None:
        return True
    if paused_rule == "latest" and event.dataset_uri in lane.by_name:
        return False
    # The input that a lane lacks is what will empty it, so refusing that would keep the DAG full for ever.
    return all(name in lane.by_name for name in uris_in(subscription.condition) if name in names)


def refusal(state: State, dag: LiveDag) -> Overloaded:
    limit = state.options.max_pending
    which = f"max_pending is {limit:,}" if len(dag.pending) >= limit else "their extras fill the memory allowed them"
    return Overloaded(
        f"The DAG {dag.dag_id!r} has {len(dag.pending):,} deliveries pending, and {which}. Nothing was stored; "
        f"try again later. `evflow why {dag.dag_id}` says what holds them."
    )
