"""Running one attempt of one task, in a process that ends with it."""

import inspect
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from evflow.core.inputs import AttemptEnded
from evflow.core.instants import SECOND
from evflow.core.records import RETURN_VALUE, Launch
from evflow.core.states import Outcome
from evflow.exceptions import FailTask, SkipTask, TaskKilled, TaskTimeout
from evflow.protocol import values
from evflow.protocol.messages import Execute
from evflow.sdk.context import Context, current
from evflow.sdk.dag import DAG
from evflow.sdk.operator import BaseOperator
from evflow.sdk.templates import render
from evflow.worker.channel import Channel
from evflow.worker.failures import describe_failure, summarise
from evflow.worker.runtime import make_context

# The server starts its clock a moment before this process does.
_TIMEOUT_SLACK_S = 0.25

_log_handler = logging.StreamHandler()
_log_handler.setFormatter(logging.Formatter("[%(asctime)s] %(levelname)s %(name)s: %(message)s"))


def run_attempt(dags: dict[str, DAG], order: Execute, channel: Channel) -> AttemptEnded:
    launch, pid = order.launch, os.getpid()
    dag = dags.get(launch.run.dag_id)
    if dag is None:
        reason = f"When it was imported to run a task, the file did not define the DAG {launch.run.dag_id!r}."
        return AttemptEnded(launch.attempt_id, Outcome.UNSTARTED, reason)
    if launch.task_id not in dag.task_dict:
        return AttemptEnded(launch.attempt_id, Outcome.REMOVED, "the DAG no longer has this task")

    try:
        _send_output_to(order.log_path)
        with _stoppable(launch):
            return perform(launch, dag.task_dict[launch.task_id], channel)
    except SkipTask as error:
        return AttemptEnded(launch.attempt_id, Outcome.SKIPPED, summarise(error))
    except BaseException as error:
        with suppress(OSError):
            os.write(2, describe_failure(error).encode())
        outcome = Outcome.FAILED_FOR_GOOD if isinstance(error, FailTask) else Outcome.FAILED
        return AttemptEnded(launch.attempt_id, outcome, summarise(error))
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if os.getpid() != pid:
            os._exit(0)  # the task forked, and only one copy may report


def perform(launch: Launch, task: BaseOperator, channel: Channel) -> AttemptEnded:
    context = make_context(launch, task, channel)
    with current(context):
        for name in task._templated_fields():
            setattr(task, name, render(getattr(task, name), context))
        result = _execute(task, context)
    xcoms = {RETURN_VALUE: values.encode(result)} if task.do_xcom_push and result is not None else {}
    return AttemptEnded(launch.attempt_id, Outcome.SUCCESS, None, xcoms, context["outlet_events"]._checked())


def _execute(task: BaseOperator, context: Context) -> Any:
    try:
        result = task.execute(context)
    except SystemExit as exit:
        if exit.code not in (None, 0):
            raise
        return None
    if inspect.iscoroutine(result):
        import asyncio  # slow to import, and most tasks never need it

        return asyncio.run(result)
    return result


def _send_output_to(path: str) -> None:
    """By descriptor, so that subprocesses and C libraries write there too."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
    try:
        log = os.open(path, flags, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        log = os.open(path, flags, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    if not logging.root.handlers:
        logging.root.addHandler(_log_handler)
        logging.root.setLevel(logging.INFO)


@contextmanager
def _stoppable(launch: Launch) -> Iterator[None]:
    """Turn the server's SIGTERM into an exception, so that the task's `finally` blocks run."""
    began, pid = time.monotonic(), os.getpid()

    def stop(number: int, _: object) -> None:
        if os.getpid() != pid:  # a multiprocessing child, which expects to just end
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if launch.timeout is not None and time.monotonic() - began + _TIMEOUT_SLACK_S >= launch.timeout / SECOND:
            raise TaskTimeout("the task has run past its execution_timeout")
        raise TaskKilled("the task was told to stop (SIGTERM)")

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
