"""Keeps a real server under a steady mixed load, and fails unless its memory, descriptors and WAL stay flat.

The first quarter of the time fills caches and retention's window. The second quarter is compared with the last.
"""

import argparse
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from support.project import Project, run_path, until

MB = 2**20
ROUND_S = 1
POSTS_PER_ROUND = 20
KEPT_S = 90

# By how much the median of each may rise.
MEASURES = {
    "server's memory, MB": 2,
    "server's descriptors": 3,
    "server's threads": 3,
    "lasting workers' memory, MB": 2,
    "lasting workers' descriptors": 6,
    "processes": 4,
    "WAL, MB": 1,
}

SOURCE = """
    import asyncio
    from evflow.operators.trigger_dagrun import TriggerDagRunOperator
    from evflow.sensors.filesystem import FileSensor
    from evflow.sensors.http import HttpSensor
    from evflow.sensors.sql import SqlSensor
    from evflow.triggers import BaseTrigger, TriggerEvent

    passed_on = Dataset("soak://passed-on", expect_every=3600)

    with DAG("each", schedule=On(Dataset("soak://in"), batch=1), deadline=timedelta(minutes=1)):
        EmptyOperator(task_id="t", outlets=[passed_on])
    with DAG("bursts", schedule=On(passed_on, debounce=0.3, max_wait=2)):
        BashOperator(task_id="t", bash_command="echo {{ run_id }}")
    with DAG("joined", schedule=On(Dataset("soak://left") & Dataset("soak://right"), by_partition=True)):
        EmptyOperator(task_id="t")
    with DAG("expiring", schedule=On(Dataset("soak://left") & Dataset("soak://never"), expire=5)):
        EmptyOperator(task_id="t")
    with DAG("ticks", schedule=timedelta(seconds=2), catchup=False):
        EmptyOperator(task_id="t")
    with DAG("files", schedule=Files("inbox/*.csv", settle=0.1)):
        PythonOperator(task_id="t", python_callable=lambda events: os.remove(events[0].extra["path"]))

    with DAG("mapped"):
        task(lambda n: Variable.get("colour") * n, task_id="t").expand(n=task(lambda: [1, 2], task_id="numbers")())

    with DAG("failing", on_failure_callback=print):
        PythonOperator(task_id="dies", python_callable=os._exit, op_args=[1], retries=1, retry_delay=0.1)
        BashOperator(task_id="hangs", bash_command="sleep 60", execution_timeout=timedelta(seconds=0.3))

    with DAG("cancelled"):
        BashOperator(task_id="runs", bash_command="sleep 600")
        FileSensor(task_id="waits", filepath="awaited/never")

    class Soon(BaseTrigger):
        def serialize(self):
            return f"{__name__}.Soon", {}

        async def run(self):
            await asyncio.sleep(9)  # so that there always is one, and their process lasts
            yield TriggerEvent(1)

    class Deferring(BaseOperator):
        def execute(self, context):
            self.defer(trigger=Soon(), method_name="finish")

        def finish(self, context, event):
            return event

    with DAG("waiting"):
        FileSensor(task_id="file", filepath="awaited/{{ run_id }}") >> BashOperator(
            task_id="tidy", bash_command="rm awaited/{{ run_id }}"
        )
        HttpSensor(task_id="http", http_conn_id="itself", endpoint="health")
        SqlSensor(task_id="sql", conn_id="shop", sql="SELECT 1")
        TriggerDagRunOperator(task_id="other", trigger_dag_id="triggered", wait_for_completion=True)
        Deferring(task_id="deferring")
    with DAG("triggered"):
        EmptyOperator(task_id="t")
"""


class Load:
    """Each round posts events and does one more job, in turn. Names and keys never repeat."""

    def __init__(self, project):
        self.project = project
        self.rounds = 0
        self.expected = Counter()  # runs, by DAG id and final state
        self._to_cancel = None
        for folder in ("inbox", "awaited"):
            (project / folder).mkdir()
        with closing(sqlite3.connect(project / "shop.db")) as db:
            db.execute("CREATE TABLE stock (item)")
        project.serve(SOURCE, "--retention-days", str(KEPT_S / 86_400), dags=SOURCE.count("with DAG("))
        project.cli("variables", "set", "colour", "blue")
        project.cli("connections", "add", "itself", "--conn-uri", f"http://127.0.0.1:{project.port}")
        project.cli("connections", "add", "shop", "--conn-type", "sqlite", "--conn-host", str(project / "shop.db"))
        self.jobs = [self._drop_file, self._map, self._wait, self._read, self._fail, self._cancel, self._edit]

    def round(self):
        for number in range(POSTS_PER_ROUND):
            self.project.post("soak://in", key=f"{self.rounds}-{number}", extra={"rows": number})
        for side in ("left", "right"):
            self.project.post(f"soak://{side}", partition=str(self.rounds))
        self.expected.update({("each", "success"): POSTS_PER_ROUND, ("joined", "success"): 1})
        self.jobs[self.rounds % len(self.jobs)]()
        self.rounds += 1

    def finish(self):
        """Flat figures mean nothing unless the work was done."""
        self._cancel(and_start=False)
        with suppress(AssertionError):
            until(lambda: not self.expected - self.ended())
        ended = self.ended()
        assert {key: ended[key] for key in self.expected} == self.expected, (ended, self.expected)
        assert ended["ticks", "success"] and ended["bursts", "success"]
        return ended.total()

    def ended(self):
        lines = [line for line in self.project.get("metrics").splitlines() if line.startswith("evflow_runs_ended")]
        return Counter({tuple(line.split('"')[1::2]): int(line.split()[-1]) for line in lines})

    def _trigger(self, dag_id, state="success"):
        self.expected[dag_id, state] += 1
        return self.project.trigger(dag_id, dag_run_id=f"round-{self.rounds}")

    def _drop_file(self):
        self.project.write(f"inbox/{self.rounds}.csv", "a,b\n")
        self.expected["files", "success"] += 1

    def _map(self):
        self._trigger("mapped")

    def _wait(self):
        self.project.write(f"awaited/{self._trigger('waiting')['dag_run_id']}")
        self.expected["triggered", "success"] += 1

    def _fail(self):
        self._trigger("failing", "failed")

    def _cancel(self, and_start=True):
        if self._to_cancel:
            self.project.call("PATCH", run_path(self._to_cancel), {"state": "failed"})
        self._to_cancel = and_start and self._trigger("cancelled", "failed")

    def _edit(self):
        self.project.dag_file(f'with DAG("edited"):\n    EmptyOperator(task_id="t{self.rounds}")', "edited.py")

    def _read(self):
        project = self.project
        with closing(project.stream()) as stream:  # which is left without a word
            stream.readline()
        run = project.get("dags/bursts/dagRuns?order_by=-execution_date&limit=1")["dag_runs"][0]
        for path in ("metrics", "dags", "datasets/events", "dags/expiring/why", f"{run_path(run)}/trace"):
            project.get(path)
        project.request("GET", f"{run_path(run)}/taskInstances/t/logs/1")
        assert project.request("POST", "datasets/events", {"dataset_uri": f"soak://no-{self.rounds}"})[0] == 404
        assert project.request("GET", "dags", headers={"Authorization": f"Bearer {self.rounds}"})[0] == 401


@dataclass
class Usage:
    memory_mb: float
    descriptors: int
    threads: int


@dataclass
class Sample:
    processes: list[tuple[int, Usage]]  # by pid, with the server first
    wal_mb: float


def take_sample(pid, wal):
    pids, processes = [pid], []
    for each in pids:
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # it has just ended
            folder = Path(f"/proc/{each}")
            status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
            memory_mb = sum(int(status.get(name, "0").split()[0]) for name in ("RssAnon", "VmSwap")) / 1024
            processes.append((each, Usage(memory_mb, len(list((folder / "fd").iterdir())), int(status["Threads"]))))
            for children in folder.glob("task/*/children"):
                with suppress(FileNotFoundError, ProcessLookupError):
                    pids += map(int, children.read_text().split())
    return Sample(processes, wal.stat().st_size / MB)


def _figures(sample, lasting):
    """In the order of MEASURES."""
    (_, server), *others = sample.processes
    workers = [usage for pid, usage in others if pid in lasting]
    of_workers = sum(each.memory_mb for each in workers), sum(each.descriptors for each in workers)
    return server.memory_mb, server.descriptors, server.threads, *of_workers, len(sample.processes), sample.wal_mb


def judge(samples):
    """Prints each measure by quarter, and returns those that have grown."""
    size = len(samples) // 4
    lasting = set.intersection(*({pid for pid, _ in sample.processes} for sample in samples[size:]))
    columns = zip(*(_figures(sample, lasting) for sample in samples), strict=True)
    grown = []
    print(f"{'quarter':30}{1:8}{2:8}{3:8}{4:8}   may rise by")
    for (name, allowed), values in zip(MEASURES.items(), columns, strict=True):
        quarters = [median(values[number * size : (number + 1) * size]) for number in range(4)]
        print(f"{name:30}{''.join(f'{each:8.1f}' for each in quarters)}{allowed:8}")
        if quarters[3] - quarters[1] > allowed:
            grown.append(name)
    return grown


def soak(project, seconds):
    load, samples, began = Load(project), [], time.monotonic()
    while time.monotonic() < began + seconds or load.rounds < len(load.jobs):
        due = time.monotonic() + ROUND_S
        load.round()
        time.sleep(max(due - time.monotonic(), 0))
        samples.append(take_sample(project.process.pid, project / ".evflow/evflow.db-wal"))
        if load.rounds % 60 == 0:
            print(f"{load.rounds} rounds: {samples[-1].processes[0][1]}", flush=True)
    runs = load.finish()
    stored = project.get("dags/~/dagRuns?limit=1")["total_entries"]
    print(f"{load.rounds} rounds and {runs} runs, of which retention has kept {stored}.")
    assert seconds < 4 * KEPT_S or stored < runs / 2, "retention does not keep up"
    project.stop()
    return samples


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="below about 10, caches still fill (default: 20)")
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory(prefix="evflow-soak-") as folder:
        project = Project(Path(folder, "project"))
        try:
            grown = judge(soak(project, minutes * 60))
        finally:
            if project.process:
                print(*project.output.splitlines()[-30:], sep="\n", file=sys.stderr)
                project.kill()
    if grown:
        sys.exit(f"Not flat: {'; '.join(grown)}.")
    print("All is flat.")


if __name__ == "__main__":
    main()
