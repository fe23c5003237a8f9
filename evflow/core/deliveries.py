"""A delivery's way from pending to its end. Each step touches one lane, however many there are."""

from collections.abc import Iterable
from heapq import heappop, heappush
from itertools import islice

from evflow.core import deadlines, plain, rules
from evflow.core.effects import SetTimer
from evflow.core.history import KeyPast, PastOfKey, RemovedEvents
from evflow.core.inputs import DropPending, LanesDue, ReplayEvents
from evflow.core.instants import iso, period_in_words, to_second
from evflow.core.lanes import NO_KEY, Lane, Pending, newest, oldest
from evflow.core.records import Deletion, Delivery, Event, SeenFile
from evflow.core.refusals import Invalid, UnknownDag
from evflow.core.specs import ALIAS_PREFIX, PATTERN_PREFIX
from evflow.core.state import LiveDag, State
from evflow.core.states import DeliveryState

_KEYS_PER_READ = 200


def deliver(state: State, event: Event, dag: LiveDag, *, filtered_because: str | None = None) -> Delivery:
    delivery = _new(state, event, dag)
    assert dag.spec.subscription
    paused_rule = dag.spec.subscription.while_paused if dag.record.pause_reason else "hold"
    if reason := filtered_because or rules.objection(dag.spec.subscription, event):
        _end(state, delivery, DeliveryState.FILTERED, reason)
    elif paused_rule == "drop":
        _end(state, delivery, DeliveryState.DROPPED, 'it came while the DAG was paused, with while_paused="drop"')
    else:
        lane = hold(state, dag, delivery, event)
        line_up(state, dag, lane)
        if paused_rule == "latest":
            reason = f'event {event.id} took its place while the DAG was paused, with while_paused="latest"'
            older = list(lane.by_name[event.dataset_uri].values())[:-1]
            settle(state, dag, [each for each in older if not each.delivery.is_replay], DeliveryState.DROPPED, reason)
    return delivery


def replay(state: State, request: ReplayEvents) -> list[Delivery]:
    dag = replay_target(state, request)
    # The keys' pasts too, so that the reply can tell of a rerun.
    pasts = filter(None, (question_for(dag, event.partition) for event in request.events))
    if removed := state.recall(RemovedEvents(tuple(event.id for event in request.events)), *pasts):
        raise Invalid(f"Event {removed[0]} has just been removed by retention, so nothing was replayed. Try again.")
    deliveries = [_new(state, event, dag) for event in request.events]
    for delivery, event in zip(deliveries, request.events, strict=True):
        delivery.is_replay = True
        if lane := _screen(state, dag, delivery, event):
            line_up(state, dag, lane)
    return deliveries


def replay_target(state: State, request: ReplayEvents) -> LiveDag:
    dag = state.active_dag(request.dag_id)
    for event in request.events:
        if not _is_wanted(state, dag, event):
            raise Invalid(
                f"The DAG {dag.dag_id!r} is not scheduled on {event.dataset_uri}, which event {event.id} is on."
            )
    return dag


def drop_pending(state: State, request: DropPending) -> int:
    if (dag := state.dags.get(request.dag_id)) is None:
        raise UnknownDag(request.dag_id)
    chosen = _chosen_by(request, dag)
    settle(state, dag, chosen, DeliveryState.DROPPED, "it was dropped on request")
    return len(chosen)


def _chosen_by(request: DropPending, dag: LiveDag) -> list[Pending]:
    return [
        pending
        for pending in dag.pending.values()
        if request.uri in (None, pending.event.dataset_uri)
        and request.partition in (None, pending.event.partition)
        and (request.event_ids is None or pending.event.id in request.event_ids)
        and (request.before is None or pending.event.timestamp < request.before)
    ]


def sort_anew(state: State, dag: LiveDag) -> None:
    """After the DAG's inputs or rules have changed."""
    reason = "the DAG no longer subscribes to this dataset" if dag.is_subscribed else "the DAG was removed"
    held, waiting = list(dag.pending.values()), set(dag.lanes)
    for each in (dag.pending, dag.lanes, dag.line, dag.unread):
        each.clear()
    dag.pending_bytes = 0
    for delivery, event, *_ in held:
        if _is_wanted(state, dag, event):
            _screen(state, dag, delivery, event)
            continue
        _end(state, delivery, DeliveryState.DROPPED, reason)
        if event.source_file is not None and event.fingerprint is not None:
            # The DAG never got this version, so a later glob that matches the file must still hand it over.
            where = {"path": event.source_file, "dag_id": dag.dag_id, "fingerprint": event.fingerprint}
            state.save(Deletion(SeenFile, dict(where)))
    for key in waiting:
        deadlines.reset_lane(state, dag, key)
    for lane in dag.lanes.values():
        line_up(state, dag, lane)


def hold(state: State, dag: LiveDag, delivery: Delivery, event: Event) -> Lane:
    """The lane is then to be lined up: once it is whole, since a part of it would look like an unmet condition."""
    key = _key(dag, event.partition)
    if (lane := dag.lanes.get(key)) is None:
        lane = dag.lanes[key] = Lane(key)
        question = question_for(dag, event.partition, is_new=True)
        if past := state.facts.pop(question, None) if question else KeyPast([], None):
            _know_past(state, lane, past)
        else:
            dag.unread[key] = lane
    size = len(plain.dumps(event.extra)) if event.extra else 0
    dag.pending[delivery.id] = pending = Pending(delivery, event, state.datasets[event.dataset_uri].names, key, size)
    dag.pending_bytes += size
    lane.add(pending)
    return lane


def question_for(dag: LiveDag, partition: str | None, *, is_new: bool = False) -> PastOfKey | None:
    """What has to be known before a delivery with that key can start a run."""
    key, subscription = _key(dag, partition), dag.spec.subscription
    if not key or not subscription or (key in dag.lanes and not is_new):
        return None
    condition = subscription.condition
    has_one_dataset = isinstance(condition, str) and not condition.startswith((PATTERN_PREFIX, ALIAS_PREFIX))
    return None if has_one_dataset and not subscription.at else PastOfKey(dag.dag_id, key)


def forget_past(state: State, dag: LiveDag, key: str | None) -> None:
    """After one of the key's runs has been deleted."""
    if key and (lane := dag.lanes.get(key)):
        lane.past, lane.past_names, dag.unread[key] = None, frozenset(), lane
        line_up(state, dag, lane)


def lanes_due(state: State, due: LanesDue) -> None:
    """Deliveries are also made in the middle of a step, which cannot read history. The newest keys are read first."""
    dag = state.dags[due.dag_id]
    questions = [PastOfKey(dag.dag_id, key) for key in islice(reversed(dag.unread), _KEYS_PER_READ)]
    # Keys keep coming under load, so whatever has been answered is used, and the rest is asked for next time.
    answered = [each for each in state.facts if isinstance(each, PastOfKey) and each.key in dag.unread]
    if questions and not answered:
        state.recall(*questions)
    for question in answered:
        lane = dag.unread.pop(question.key)
        _know_past(state, lane, state.facts.pop(question))
        line_up(state, dag, lane)
    state.review(dag)


def line_up(state: State, dag: LiveDag, lane: Lane) -> None:
    """After any change to what the lane has or waits for. Its earlier places in the line are passed over."""
    subscription = dag.spec.subscription
    met = rules.met_at(subscription, lane) if subscription and lane.pending else None
    place = None
    if subscription and met is not None and lane.past and not (lane.key and dag.busy_keys[lane.key]):
        place = rules.due(dag, subscription, lane, met).at, oldest(lane.pending).delivery.id, lane.key
    if place and place != lane.place:
        heappush(dag.line, place)
    lane.place = place
    if not lane.pending:
        del dag.lanes[lane.key]
        dag.unread.pop(lane.key, None)
    if lane.past or not lane.pending:  # the past may complete the condition
        deadlines.follow_lane(state, dag, lane.key, met)
    state.review(dag)


def first_in_line(dag: LiveDag) -> Lane | None:
    while dag.line:
        if (lane := dag.lanes.get(dag.line[0][2])) and lane.place == dag.line[0]:
            return lane
        heappop(dag.line)
    return None


def settle(state: State, dag: LiveDag, chosen: Iterable[Pending], to: DeliveryState, reason: str) -> None:
    touched: dict[str, Lane] = {}
    for pending in chosen:
        del dag.pending[pending.delivery.id]
        dag.pending_bytes -= pending.size
        touched.setdefault(pending.key, dag.lanes[pending.key]).remove(pending)
        _end(state, pending.delivery, to, reason)
    for lane in touched.values():
        line_up(state, dag, lane)


def expire(state: State, dag: LiveDag) -> None:
    limit = dag.spec.subscription and dag.spec.subscription.expire
    while limit and dag.pending and (first := oldest(dag.pending)).delivery.received_at + limit < state.now:
        since = iso(to_second(first.delivery.received_at))
        reason = f"it had waited since {since}, longer than expire={period_in_words(limit)}"
        settle(state, dag, [first], DeliveryState.EXPIRED, reason)


def set_timer(state: State, dag: LiveDag) -> None:
    """For what time alone changes. A lane that is due but held needs none: the DAG is reviewed when the hold ends."""
    times = [state.now] if dag.unread else []
    if (lane := first_in_line(dag)) and lane.place and lane.place[0] > state.now:
        times.append(lane.place[0])
    if dag.pending and dag.spec.subscription and (limit := dag.spec.subscription.expire):
        times.append(oldest(dag.pending).delivery.received_at + limit + 1)
    if times:
        state.emit(SetTimer(LanesDue(dag.dag_id), min(times)))


def _new(state: State, event: Event, dag: LiveDag) -> Delivery:
    # Never earlier than the one before, even if the clock has gone back, so that the oldest is the first to expire.
    received_at = max(state.now, newest(dag.pending).delivery.received_at if dag.pending else 0)
    delivery = Delivery(state.next_id(Delivery), event.id, dag.dag_id, received_at)
    state.save(delivery)
    return delivery


def _screen(state: State, dag: LiveDag, delivery: Delivery, event: Event) -> Lane | None:
    assert dag.spec.subscription
    if reason := rules.objection(dag.spec.subscription, event):
        _end(state, delivery, DeliveryState.FILTERED, reason)
        return None
    return hold(state, dag, delivery, event)


def _end(state: State, delivery: Delivery, to: DeliveryState, reason: str) -> None:
    delivery.state, delivery.reason = to, reason
    state.save(delivery)


def _key(dag: LiveDag, partition: str | None) -> str:
    return (partition or NO_KEY) if dag.spec.subscription and dag.spec.subscription.by_partition else NO_KEY


def _is_wanted(state: State, dag: LiveDag, event: Event) -> bool:
    return any(dag.dag_id in state.datasets[name].consumers for name in state.datasets[event.dataset_uri].names)


def _know_past(state: State, lane: Lane, past: KeyPast) -> None:
    lane.past = past
    lane.past_names = frozenset(name for event in past.events for name in state.datasets[event.dataset_uri].names)


def events_for_run(state: State, dag: LiveDag, lane: Lane, taken: list[Pending]) -> list[Event]:
    """A key that runs again also gets the latest event of each dataset that has no new one."""
    assert lane.past
    fresh = {pending.event.id: pending.event for pending in taken}
    earlier = {event.dataset_uri: event for event in lane.past.events if _is_wanted(state, dag, event)}
    reused = [event for uri, event in earlier.items() if uri not in lane.by_name]
    return sorted([*reused, *fresh.values()], key=lambda event: event.id)
