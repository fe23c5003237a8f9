"""Stopping a server. A grace period of an hour shows, with no clock, that an exit did not wait for it."""

import signal

import pytest

from support.project import PATIENCE_S, is_alive, run_path, until

SOURCE = """
    import signal
    from evflow.sensors.filesystem import FileSensor
    with DAG("job", on_failure_callback=lambda context: note("alerts", context["reason"])):
        @task(on_failure_callback=lambda context: note("alerts", repr(context["exception"])))
        def first(dag_run):
            if dag_run.conf.get("is_stubborn"):
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            try:
                note("pids", os.getpid())
                wait_for("go")
            finally:
                note("tidied")
            if dag_run.conf.get("fails"):
                raise ValueError("its own fault")
            return Variable.get("greeting", "none")
        first() >> task(task_id="second")(lambda: note("second"))()
    with DAG("consumer", schedule=[Dataset("test://a")]):
        task(task_id="use")(lambda: note("used"))()
    with DAG("waits"):
        FileSensor(task_id="file", filepath="never")
"""


def serve(project, grace):
    return project.serve(SOURCE, "--shutdown-grace", grace, dags=3)


def begin_stopping(project, number=signal.SIGTERM):
    project.process.send_signal(number)
    until(lambda: "Stopping." in project.output)


def await_exit(project):
    assert project.process.wait(PATIENCE_S) == 0, project.output
    project.stop()


def test_running_tasks_finish_while_the_api_answers_and_nothing_starts(project):
    good = serve(project, "3600").trigger("job")
    bad = project.trigger("job", conf={"fails": True})
    project.notes("pids", 2)
    begin_stopping(project)

    project.call("POST", "variables", {"key": "greeting", "value": "hello"})
    assert project.post("test://a")["deliveries"][0]["reason"] == "the server is stopping"
    project.write("go")
    await_exit(project)
    assert project.notes("second") == project.notes("used") == []
    # The task's callback and the DAG's run side by side.
    alerts = ["ValueError('its own fault')", "task first failed: ValueError: its own fault"]
    assert sorted(project.notes("alerts")) == alerts

    project.start().ended_runs("job", 2)
    assert (project.tasks(good)["first"]["try_number"], project.result(good, "first")) == (1, "hello")
    assert (project.states(bad)["first"], len(project.notes("pids"))) == ("failed", 2)
    assert project.ended_runs("consumer")[0]["state"] == "success"


def test_what_outlasts_the_grace_period_is_interrupted_and_runs_again(project):
    run = serve(project, "0.3").trigger("job")
    (pid,) = project.notes("pids", 1)
    begin_stopping(project)
    await_exit(project)
    assert (is_alive(pid), len(project.notes("tidied"))) == (False, 1)
    project.write("go")
    assert project.start().ended_runs("job")[0]["state"] == "success"
    assert project.tasks(run)["first"]["try_number"] == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_stops_at_once_and_is_no_crash(project, number):
    run = serve(project, "3600").trigger("job", conf={"is_stubborn": True})
    (pid,) = project.notes("pids", 1)
    begin_stopping(project, number)
    project.process.send_signal(number)
    await_exit(project)
    until(lambda: not is_alive(pid))
    project.start().notes("pids", 2)
    assert project.get(f"{run_path(run)}/taskInstances/first/tries/1")["reason"] == "the server was stopped"
    project.write("go")


def test_a_waiting_sensor_and_an_open_stream_do_not_delay_the_exit(project):
    run = serve(project, "3600").trigger("waits")
    until(lambda: project.states(run) == {"file": "deferred"})
    with project.stream():
        project.stop()
