"""DAGs that feed themselves, directly or through others."""

from collections.abc import Callable, Iterable

from evflow.core.specs import DagSpec


def loop_through(start: DagSpec, consumers_of: Callable[[str], Iterable[DagSpec]]) -> str | None:
    """A sentence with the shortest way from the DAG back to itself."""
    ways, frontier = {start.dag_id: start.dag_id}, [start]
    for spec in frontier:
        for uri in dict.fromkeys(uri for task in spec.graph.tasks.values() for uri in task.outlets):
            for consumer in consumers_of(uri):
                way = f"{ways[spec.dag_id]} -> {uri} -> {consumer.dag_id}"
                if consumer.dag_id == start.dag_id:
                    return f"These DAGs make a loop, and may never rest: {way}"
                if consumer.dag_id not in ways:
                    ways[consumer.dag_id] = way
                    frontier.append(consumer)
    return None
