"""What is particular to the Dask executor, with a real scheduler and real workers."""

import asyncio
import os
import signal
from types import SimpleNamespace

import pytest

from evflow.executors.dask import DaskCourier
from support.dask import DaskCluster
from support.programs import free_port
from support.project import PATIENCE_S, run_path, until

pytestmark = pytest.mark.xdist_group("dask")

DAGS = """
with DAG("quick"):
    task(lambda: os.environ.get("WORKER"), task_id="load")()
with DAG("special"):
    task(lambda: os.environ.get("WORKER"), task_id="load", queue="gpu")()
@dag
def slow():
    @task
    def load(ti):
        note(HERE / "began", os.getpid())
        wait_for(HERE / "go")
        return ti.try_number
    load()
slow()
"""


@pytest.fixture
def cluster(tmp_path):
    return DaskCluster(tmp_path)


@pytest.fixture
def serve(project, cluster):
    def serve(**env):
        project.env |= {"EVFLOW_DASK_ADDRESS": cluster.address, **env}
        project.serve(f"HERE = Path({str(project.folder)!r})\n{DAGS}", *project.flags, dags=3)

    project.flags = "--executor", "dask", "--port", str(free_port())
    yield serve
    project.write("go")


def health(project):
    return project.get("health")["executors"]["dask"]["status"]


def explains(project, run, words):
    return until(lambda: words in " ".join(project.cli("why", run["dag_id"], run["dag_run_id"]).split()))


def test_a_task_waits_for_a_scheduler_then_a_worker_and_a_queue_for_its_resource(project, serve, cluster):
    serve()
    quick, special = project.trigger("quick"), project.trigger("special")
    explains(project, quick, f"it cannot be sent: {cluster.address}")
    assert health(project) == "unhealthy"
    with cluster.scheduler():
        explains(project, quick, "the Dask cluster has no workers")
        assert health(project) == "healthy"
        with cluster.worker("--no-nanny", WORKER="plain"):
            project.ended_runs("quick")
            explains(project, special, "start one with --resources gpu=1")
            with cluster.worker("--no-nanny", "--resources", "gpu=1", WORKER="large"):
                project.ended_runs("special")
    assert (project.result(quick, "load"), project.result(special, "load")) == ("plain", "large")
    assert "Traceback" not in project.output


def test_tasks_survive_the_schedulers_death(project, serve, cluster):
    serve(EVFLOW_LEASE="4")
    with cluster.scheduler() as scheduler, cluster.worker("--no-nanny"):
        running, queued = project.trigger("slow"), project.trigger("special")
        project.notes("began", 1)
        explains(project, queued, "no Dask worker serves its queue")
        scheduler.kill()
        until(lambda: health(project) == "unhealthy")
        project.write("go")  # a worker ends with its scheduler, but waits a while for its threads
        project.ended_runs("slow")
    with cluster.scheduler(), cluster.worker("--no-nanny", "--resources", "gpu=1"):
        assert [run["state"] for run in project.ended_runs("special")] == ["success"]
        assert health(project) == "healthy"
    assert (project.result(running, "load"), project.tasks(queued)["load"]["try_number"]) == (1, 1)
    assert "Traceback" not in project.output


async def test_the_courier_can_be_cancelled_while_its_client_closes(cluster):
    answers = asyncio.Event()
    dispatcher = SimpleNamespace(reachable=lambda problem=None: problem or answers.set())
    courier = DaskCourier({"dask_address": cluster.address}, dispatcher)
    with cluster.scheduler() as scheduler:
        run = asyncio.create_task(courier.run())
        await asyncio.wait_for(answers.wait(), PATIENCE_S)
        scheduler.kill()
    await asyncio.to_thread(until, lambda: courier._client is None)
    run.cancel()
    await asyncio.wait([run], timeout=PATIENCE_S)
    assert run.cancelled()


def test_a_frozen_scheduler_does_not_hold_up_the_server(project, serve, cluster):
    with cluster.scheduler() as scheduler, cluster.worker("--no-nanny"):
        serve()
        project.trigger("slow")
        project.notes("began", 1)
        os.kill(scheduler.pid, signal.SIGSTOP)
        try:
            project.write("go")
            assert [run["state"] for run in project.ended_runs("slow")] == ["success"]
            until(lambda: health(project) == "unhealthy")
        finally:
            os.kill(scheduler.pid, signal.SIGCONT)
        assert project.run("quick")["state"] == "success"


def test_the_cluster_keeps_nothing_of_a_task_that_ended_or_was_cancelled(project, serve, cluster):
    with cluster.scheduler(), cluster.worker("--no-nanny"), cluster.client() as client:

        def held():
            return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

        serve()
        queued = project.trigger("special")
        until(lambda: held() == 1)
        assert project.run("quick")["state"] == "success"
        project.call("PATCH", run_path(queued), {"state": "failed"})
        until(lambda: held() == 0)


def test_a_worker_without_evflow_fails_the_task(project, serve, cluster):
    project.write("hidden/evflow.py", "raise ModuleNotFoundError(\"No module named 'evflow'\")")
    without = {"PYTHONPATH": str(project / "hidden")}
    with cluster.scheduler(**without), cluster.worker("--no-nanny", **without):
        serve()
        explains(project, project.trigger("quick"), "No module named 'evflow'")
        project.stop()
        project.env["EVFLOW_LEASE"] = "1"  # it fails when its ticket is due again
        (run,) = project.start(*project.flags).ended_runs("quick")
    assert run["state"] == "failed"
    assert "could not start it: ModuleNotFoundError: No module named 'evflow'" in project.log(run, "load")


def test_the_server_does_not_start_without_an_address(project):
    assert "EVFLOW_DASK_ADDRESS" in project.cli("serve", "--port", "0", "--executor", "dask", code=1)
