"""Batches of events, and the stream that other systems follow."""

from itertools import islice

from support.project import messages

SOURCE = """
    with DAG("each", schedule=On(Dataset("test://in"), batch=1)):
        EmptyOperator(task_id="t", outlets=[Dataset("test://out")])
"""


def batch(project, events, key=None):
    return project.request("POST", "datasets/events/batch", {"events": events}, {"Idempotency-Key": key})


def test_batches_commit_as_one_and_the_stream_resumes_anywhere(project):
    project.serve(SOURCE)
    good, keyed = {"dataset_uri": "test://in"}, {"dataset_uri": "test://in", "idempotency_key": "own"}
    for events, status, words in [
        ([good, {"dataset_uri": "test://inn"}], 404, "events[1]: No DAG mentions"),
        ([good, good | {"partition": 7}], 400, "events[1]: partition must be a string"),
        ([good, 3], 400, "events[1]: It must be an object"),
        ([keyed, good, keyed | {"partition": "x"}], 422, "events[2]: The Idempotency-Key 'own'"),
        ([good] * 1001, 400, "events must have from 1 to 1,000"),
        ([], 400, "events must have from 1 to 1,000"),
    ]:
        got, problem = batch(project, events, "k")
        assert (got, problem["detail"][: len(words)]) == (status, words)
    assert not project.events()

    events = [keyed] + [good] * 149
    with project.stream() as stream:
        live = messages(stream)
        assert next(live) == ("0-0", None, None)
        first = batch(project, events, "k")[1]["dataset_events"]
        seen = list(islice(live, 600))
    assert [data["id"] for _, name, data in seen if name == "dataset_event"] == list(range(1, 301))
    by_run = {}
    for _, _, data in seen[150:]:
        by_run.setdefault(data.get("dag_run_id") or data["source_run_id"], []).append(data.get("state", "event"))
    assert list(by_run.values()) == [["running", "event", "success"]] * 150

    project.kill()
    project.start()
    again = batch(project, events, "k")[1]["dataset_events"]
    assert [(each["id"], each["duplicate"]) for each in again] == [(each["id"], True) for each in first]
    assert [batch(project, other, "k")[0] for other in (events[:-1], [*events, good])] == [422, 422]
    assert project.post("test://in", key="own")["duplicate"]
    for index in (0, 149, 150, 333, 598):
        with project.stream("?after=0-0", **{"Last-Event-ID": seen[index][0]}) as stream:
            assert list(islice(messages(stream), 1, 600 - index)) == seen[index + 1 :]
    assert [project.request("GET", f"stream?after={bad}")[0] for bad in ("7", "301-0")] == [400, 400]

    with project.stream() as stalled, project.stream() as slow:
        for _ in range(12):  # more than the sockets between them hold
            project.post("test://out", extra={"text": "x" * 10**6})
        assert [data["id"] for *_, data in islice(messages(slow), 1, 13)] == list(range(301, 313))
        project.stop()
        assert slow.read() == b""  # a proper end, where a handler that had to be cancelled would break off
        assert stalled.status == 200
    assert "Traceback" not in project.output
