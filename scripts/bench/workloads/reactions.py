"""How soon a change on the disk has its effect."""

import time

from bench import methods
from bench.systems.evflow import Evflow, measure
from bench.table import Row, latency

_WOKEN = """
from evflow.sensors.filesystem import FileSensor
with dag("woken"):
    FileSensor(task_id="sensor", filepath="awaited/file") >> task("woken")
"""


def edit(rivals):
    """From saving a DAG file to the API's listing the change.

    11 edits, half a second apart. The API is asked every 5 ms.
    """

    def delay(evflow):
        def once(number):
            time.sleep(0.5)
            began = time.time()
            evflow.write("edited", f'dag("edited{number}x")')
            while not evflow.count(f"dags?dag_id_pattern=edited{number}x"):
                if time.time() > began + 60:
                    raise TimeoutError("The edit was not noticed.")
                time.sleep(0.005)
            return time.time() - began

        return latency(map(once, range(11)))

    yield Row("a saved DAG file to its new version", measure(delay))


def file_to_task(rivals):
    """From making a file to the task after its FileSensor.

    21 runs, in each of which the sensor has waited for half a second.
    """
    with Evflow() as evflow:
        add_woken(evflow)
        evflow.start()
        evflow.await_dags(1)
        yield Row("a file to the task after its sensor", evflow.measure(wake))


def add_woken(evflow):
    (evflow.folder / "awaited").mkdir()
    evflow.write("woken", _WOKEN)


def wake(evflow):
    file = evflow.folder / "awaited/file"

    def once(number):
        evflow.trigger("woken")
        time.sleep(0.5 + number / 1000)  # so as not to keep step with the watch
        took = methods.time_to_task(evflow, file.touch, "woken")
        file.unlink()
        return took

    return latency(map(once, range(21)))
