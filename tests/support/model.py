"""What docs/datasets.md says of one DAG's deliveries, as naively as it can be put. It shares no code with the core.

Times are seconds since a midnight in UTC. A condition is a URI, or a tuple of `all` or `any` and further conditions.
"""

from dataclasses import dataclass

DAY = 86_400


@dataclass
class Event:
    id: int
    uri: str
    partition: str | None
    fingerprint: str | None
    extra: dict


@dataclass
class Delivery:
    event: Event
    since: int
    state: str = "pending"
    run: int | None = None  # the index of the run that took it
    is_let_through: bool = False


@dataclass
class Run:
    key: str | None
    events: list[Event]
    started: int
    is_running: bool = True


def holds(condition, uris):
    return condition in uris if isinstance(condition, str) else condition[0](holds(c, uris) for c in condition[1:])


class Model:
    def __init__(self, condition, rules, max_active_runs, now):
        self.condition, self.rules, self.max_active_runs, self.now = condition, rules, max_active_runs, now
        self.events, self.deliveries, self.runs, self.ticks_used = [], [], [], set()
        self.is_paused = False

    def post(self, uri, partition, fingerprint, extra):
        earlier = [each for each in self.events if (each.uri, each.partition) == (uri, partition)]
        self.events.append(event := Event(len(self.events) + 1, uri, partition, fingerprint, extra))
        delivery = Delivery(event, self.now)
        while_paused = self.rules["while_paused"] if self.is_paused else "hold"
        if not self.counts(event) or (fingerprint and earlier and earlier[-1].fingerprint == fingerprint):
            delivery.state = "filtered"
        elif while_paused == "drop":
            delivery.state = "dropped"
        elif while_paused == "latest":
            for older in self.pending(self.key_of(event)):
                if older.event.uri == uri:
                    older.state = "dropped"
        self.deliveries.append(delivery)

    def replay(self, event):
        self.deliveries.append(Delivery(event, self.now, "pending" if self.counts(event) else "filtered"))

    def drop(self, uri):
        for delivery in self.deliveries:
            if delivery.state == "pending" and delivery.event.uri == uri:
                delivery.state = "dropped"

    def sweep(self):
        for delivery in self.deliveries:
            if delivery.state == "pending" and not self.counts(delivery.event):
                delivery.state = "filtered"
            if delivery.state == "pending" and self.now - delivery.since > (self.rules["expire"] or self.now):
                delivery.state = "expired"

    def counts(self, event):
        wanted = (self.rules["where"] or {}).items()
        has_key = event.partition is not None or not self.rules["by_partition"]
        return has_key and all(event.extra.get(name) in values for name, values in wanted)

    def key_of(self, event):
        return event.partition if self.rules["by_partition"] else None

    def pending(self, key):
        return [each for each in self.deliveries if each.state == "pending" and self.key_of(each.event) == key]

    def earlier_events(self, key):
        runs = [run for run in self.runs if key and run.key == key]
        return runs[-1].events if runs else []

    def met_at(self, key):
        for delivery in (pending := self.pending(key)):
            by_then = [each.event for each in pending if each.since <= delivery.since]
            if holds(self.condition, {event.uri for event in by_then + self.earlier_events(key)}):
                return delivery.since
        return None

    def open_ticks(self, key):
        """Those that have come, have let no run through, and that the data was not too late for."""
        ticks = range(self.rules["at_hour"] * 3600, self.now + 1, DAY)
        unused = [tick for tick in ticks if (key, tick) not in self.ticks_used]
        return [tick for tick in unused if self.met_at(key) < max((tick // DAY + 1) * DAY, tick + DAY // 2)]

    def can_run(self, key):
        running, pending, met = [run for run in self.runs if run.is_running], self.pending(key), self.met_at(key)
        if self.is_paused or len(running) >= self.max_active_runs or met is None:
            return False
        if key and any(run.key == key for run in running):
            return False
        is_quiet = self.now - pending[-1].since >= (self.rules["debounce"] or 0)
        if not is_quiet and not (self.rules["max_wait"] and self.now - met >= self.rules["max_wait"]):
            return False
        return self.rules["at_hour"] is None or pending[0].is_let_through or bool(self.open_ticks(key))

    def start(self, key):
        pending = self.pending(key)
        if self.rules["at_hour"] is not None and not pending[0].is_let_through:
            self.ticks_used |= {(key, tick) for tick in self.open_ticks(key)}
            for delivery in pending:
                delivery.is_let_through = True
        taken = pending[: self.rules["batch"]]
        events = {each.event.id: each.event for each in taken}
        for event in reversed(self.earlier_events(key)):
            if event.uri not in {each.uri for each in events.values()}:
                events[event.id] = event
        for delivery in taken:
            delivery.state, delivery.run = "consumed", len(self.runs)
        self.runs.append(Run(key, [events[id] for id in sorted(events)], self.now))
