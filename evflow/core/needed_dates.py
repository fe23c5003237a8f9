"""The logical dates that ticks and sensors are still going to ask about, so that retention spares those runs."""

from collections.abc import Iterator

from evflow.core import other_dags
from evflow.core.instants import Instant
from evflow.core.state import LiveDag, State
from evflow.core.wait_specs import OTHER_DAG, Wait


def earliest_needed(state: State) -> dict[str, Instant]:
    """By DAG id."""
    earliest: dict[str, Instant] = {}
    for dag_id, date in _needs(state):
        earliest[dag_id] = min(date, earliest.get(dag_id, date))
    return earliest


def _needs(state: State) -> Iterator[tuple[str, Instant]]:
    for live in state.waits.values():
        if waiting := live.task.record.waiting:
            yield from _awaited(waiting.wait, live.task.run.record.logical_date)
    for dag in state.dags.values():
        dates = [run.record.logical_date for run in (*dag.running.values(), *dag.queued)]
        if (tick := _next_date(dag)) is not None:
            yield dag.dag_id, tick  # a run that has a tick's date stands for that tick
            dates.append(tick)
        if dates and dag.record.is_active:
            first = min(dates)
            for task in dag.spec.graph.tasks.values():
                if task.wait:
                    yield from _awaited(task.wait, first)


def _next_date(dag: LiveDag) -> Instant | None:
    """No tick to come has an earlier one."""
    if dag.next_interval:
        return dag.next_interval.start
    if dag.spec.timetable and not dag.timetable:  # it is the user's own, or the DAG's file is missing
        return dag.record.last_interval.end if dag.record.last_interval else 0
    return None


def _awaited(wait: Wait, logical_date: Instant) -> Iterator[tuple[str, Instant]]:
    if wait.kind == OTHER_DAG:
        for date in other_dags.awaited_dates(wait.arguments, logical_date):
            yield wait.arguments["dag_id"], date
