"""What is particular to the warm executor. The rest is in the contract that all executors keep."""

from support.project import is_alive, until

STEPS = """
    import subprocess, threading
    @dag
    def steps():
        @task(trigger_rule="all_done", {options})
        def step(code, label):
            print(label)
            note("seen", [os.getpid(), os.getcwd(), os.environ.get("LEFT"), label])
            exec(code)
        chain(*[step(code, "{{{{ run_id }}}} %d" % number) for number, code in enumerate({codes!r})])
    steps()
"""


def pids(project):
    return [pid for pid, *_ in project.notes("seen")]


def test_attempts_share_a_process_but_no_log_template_folder_or_environment(project):
    codes = ["os.environ['LEFT'] = 'x'; os.chdir('/')", "os.system('true')"]
    project.serve(STEPS.format(options="", codes=codes), "--executor", "warm")
    runs = [project.run("steps", dag_run_id=name) for name in "ab"]
    assert len(set(pids(project))) == 1
    labels = ["a 0", "a 1", "b 0", "b 1"]
    assert [seen[1:] for seen in project.notes("seen")] == [[str(project.folder), None, label] for label in labels]
    assert [project.log(run, task).strip() for run in runs for task in ("step", "step__1")] == labels


def test_an_alarm_does_not_outlast_its_task(project):
    codes = ["__import__('signal').alarm(3600)", "note('alarm', __import__('signal').alarm(0))"]
    project.serve(STEPS.format(options="executor='warm'", codes=codes)).run("steps")
    assert (len(set(pids(project))), project.notes("alarm")) == (1, [0])


def test_a_process_that_may_be_spoilt_is_not_used_again(project):
    codes = [
        "raise ValueError",
        "threading.Thread(target=time.sleep, args=[300], daemon=True).start()",
        "note('child', subprocess.Popen(['sleep', '300']).pid)",
        "pass",
    ]
    project.serve(STEPS.format(options="executor='warm'", codes=codes)).run("steps")
    assert len(set(pids(project))) == 4
    until(lambda: not any(map(is_alive, [*pids(project)[:3], *project.notes("child")])))
    assert is_alive(pids(project)[3])


def test_a_task_with_callbacks_reuses_its_process_when_none_is_called(project):
    project.serve(STEPS.format(options="executor='warm', on_failure_callback=print", codes=["pass"]))
    for name in "ab":
        project.run("steps", dag_run_id=name)
    assert len(set(pids(project))) == 1
    assert [seen[-1] for seen in project.notes("seen")] == ["a 0", "b 0"]


def test_an_edit_counts_also_for_a_process_that_was_busy_meanwhile(project):
    project.write("dags/words.py", "WORD = 'old'")
    project.serve(
        """
        from words import WORD
        @dag(description=WORD)
        def say():
            @task
            def word():
                note("said", WORD)
                wait_for("go")
            word()
        say()
        """,
        "--executor",
        "warm",
    )
    project.trigger("say")
    project.notes("said", 1)
    for count, word in enumerate(["new", "newer"], 1):
        project.write("dags/words.py", f"WORD = {word!r}")
        until(lambda word=word: project.get("dags/say")["description"] == word)
        project.write("go")
        project.ended_runs("say", count)
        project.run("say")
    assert project.notes("said") == ["old", "new", "newer"]


def test_a_local_task_gets_a_fresh_process_among_warm_ones(project):
    project.serve(STEPS.format(options="executor='local'", codes=["pass", "pass"]), "--executor", "warm").run("steps")
    assert len(set(pids(project))) == 2
