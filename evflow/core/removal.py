"""A DAG that no file defines any more.

A checkout, a slow save or a wrong folder looks just like a deletion. So the DAG stops at once, which costs nothing to
undo, but goes on collecting events until it has been missing for long enough that someone would have noticed.
"""

from evflow.core import freshness, subscriptions
from evflow.core.effects import Notice, SetTimer
from evflow.core.inputs import RemovalDue
from evflow.core.instants import SECOND, Instant, iso, to_second
from evflow.core.state import LiveDag, State

_HOUR = 3600 * SECOND
_DAY = 24 * _HOUR
_KEPT_FOR = 3 * _DAY  # outlasts a weekend


def vanish(state: State, dag: LiveDag) -> None:
    if dag.record.is_active:
        dag.record.is_active = dag.loaded = False
        _keep(state, dag, state.now + _KEPT_FOR)
        for uri in dag.spec.datasets:
            freshness.adopt(state, state.datasets[uri])
        if not dag.spec.subscription:
            state.emit(Notice(f"{dag.dag_id}: no file defines it any more"))


def come_back(state: State, dag: LiveDag) -> None:
    if dag.record.kept_until is not None:
        state.emit(SetTimer(RemovalDue(dag.dag_id), None))
    dag.record.is_active, dag.record.kept_until = True, None


def postpone_all(state: State) -> None:
    """After a start, or the end of the last import error, the file that brings a DAG back may be about to load."""
    for dag in state.dags.values():
        if dag.record.kept_until is not None:
            _keep(state, dag, max(dag.record.kept_until, state.now + _HOUR))


def removal_due(state: State, timer: RemovalDue) -> None:
    dag = state.dags[timer.dag_id]
    if (until := dag.record.kept_until) is None:
        return
    if state.now < until:
        _keep(state, dag, until)
    elif state.import_failures:  # there is no telling which DAGs such a file holds
        _keep(state, dag, state.now + _DAY)
    else:
        count = len(dag.pending)
        state.emit(Notice(f"{dag.dag_id}: removed for good. Held events dropped: {count}", is_warning=count > 0))
        dag.record.kept_until = None
        state.save(dag.record)
        subscriptions.resubscribe(state, dag, dag.spec, None)


def _keep(state: State, dag: LiveDag, until: Instant) -> None:
    """The timer fires at least daily, to repeat the warning with the count as it is then."""
    dag.record.kept_until = until
    state.save(dag.record)
    state.emit(SetTimer(RemovalDue(dag.dag_id), min(until, state.now + _DAY)))
    if dag.spec.subscription:
        text = (
            f"{dag.dag_id}: no file defines it any more. Its held events ({len(dag.pending)} so far) are dropped "
            f"unless it is back by {iso(to_second(until))}"
        )
        state.emit(Notice(text, is_warning=True))
