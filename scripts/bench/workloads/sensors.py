"""What waiting costs."""

import time

from bench import methods
from bench.systems.evflow import Evflow
from bench.table import Figure, Row, number
from bench.workloads import reactions

_DAGS, _SENSORS_A_DAG = 100, 1000
_SOURCE = """
from evflow.sensors.filesystem import FileSensor
with dag("waiting{index}"):
    for number in range({count}):
        FileSensor(task_id=f"s{{number}}", filepath=f"awaited/{index}-{{number}}")
"""


def sensors(rivals):
    """100,000 waiting sensors: their memory, and what they do to latency.

    One run each of 100 DAGs with 1,000 FileSensors, every one for a file of its own in one folder. Memory is the PSS
    that the whole tree gains from the runs, once every sensor has looked; the note adds what loading the DAGs took.
    Event latency is set against that of the same server before it had these DAGs.
    """
    count = _DAGS * _SENSORS_A_DAG
    with Evflow() as evflow:
        reactions.add_woken(evflow)
        evflow.start()
        alone, empty_kb = methods.event_latency(evflow), _memory_at_rest(evflow)
        yield from _cost_of_waiting(evflow, _DAGS, empty_kb)
        figure = evflow.measure(methods.event_latency)
        yield Row(f"{count:,} sensors, event latency", figure, ("at most", 2), "with none", alone)
        yield Row(f"{count:,} sensors, a file to the next task", evflow.measure(reactions.wake))


def sensor_start(rivals):
    """10,000 sensors: how soon all wait, and what they cost then. Measured as `sensors` is, with 10 DAGs."""
    with Evflow() as evflow:
        reactions.add_woken(evflow)
        evflow.start()
        yield from _cost_of_waiting(evflow, 10, _memory_at_rest(evflow), start_target=("at most", 5))


def _cost_of_waiting(evflow, dags, empty_kb, start_target=None):
    count = dags * _SENSORS_A_DAG
    for index in range(dags):
        evflow.write(f"waiting{index}", _SOURCE.format(index=index, count=_SENSORS_A_DAG))
    evflow.await_dags(dags + 1)
    loaded_kb = _memory_at_rest(evflow)
    yield Row(f"{count:,} sensors, until all wait", evflow.measure(_start_waiting, dags), start_target)
    waiting_kb = _memory_at_rest(evflow)
    note = f"{number((waiting_kb - empty_kb) / count)} with the DAGs"
    yield Row(f"{count:,} sensors, each", Figure((waiting_kb - loaded_kb) / count, "kB", note), ("at most", 5))
    yield Row(f"{count:,} sensors, processor", evflow.measure(_processor_share), ("at most", 2))


def _memory_at_rest(evflow):
    evflow.settle(60)
    time.sleep(6)  # until the workers have let go of their imports
    return evflow.memory_kb()


def _start_waiting(evflow, dags):
    def have_looked(index):
        page = evflow.call("GET", f"{evflow.api}/dags/waiting{index}/dagRuns/~/taskInstances?limit={_SENSORS_A_DAG}")
        return sum("it is not there" in (each["reason"] or "") for each in page["task_instances"]) == _SENSORS_A_DAG

    began = time.monotonic()
    for index in range(dags):
        evflow.trigger(f"waiting{index}")
    evflow.until(lambda: have_looked(dags - 1))
    figure = Figure(time.monotonic() - began, "s")
    evflow.until(lambda: evflow.count("dags/~/dagRuns/~/taskInstances?state=deferred") == dags * _SENSORS_A_DAG)
    return figure


def _processor_share(evflow, seconds=20):
    before = evflow.cpu_s()
    time.sleep(seconds)
    return Figure(100 * (evflow.cpu_s() - before) / seconds, "% of a core")
