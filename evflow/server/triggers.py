"""Users' own triggers. They share one worker process, which is replaced when it dies or their code has changed."""

import asyncio
import logging
from itertools import count

from evflow.core.effects import StartWait
from evflow.core.states import Outcome
from evflow.core.wait_specs import Answer
from evflow.executors.process import Process, ProcessEnded
from evflow.executors.workers import Workers
from evflow.protocol.messages import HostTriggers, StartTrigger, StopTrigger, TriggerAnswered
from evflow.protocol.requests import Request
from evflow.server.home import Home
from evflow.server.log_cuts import LogCutter
from evflow.waits.probe import BaseProbe, Say

log = logging.getLogger(__name__)

_MAX_DEATHS = 3
_MEASURE_LOG_S = 10  # thousands may be waiting, and only `logging` reaches their logs


class _Host:
    def __init__(self, workers: Workers) -> None:
        self.process: Process = workers.clean_process()
        self.versions: dict[str, int] = {}  # of the files that it has imported
        self.is_outdated = False
        self.inboxes: dict[int, asyncio.Queue[Answer | ProcessEnded]] = {}
        self.process.send(HostTriggers())
        self._listener = asyncio.create_task(self._listen(workers), name="triggers")

    def end(self) -> None:
        self.process.kill()
        self.process.retire()

    async def _listen(self, workers: Workers) -> None:
        try:
            while True:
                message = await self.process.receive()
                if isinstance(message, Request):
                    self.process.send(await workers.answer(message))
                elif isinstance(message, TriggerAnswered) and message.serial in self.inboxes:
                    self.inboxes[message.serial].put_nowait(message.answer)
        except ProcessEnded as ending:
            for inbox in self.inboxes.values():
                inbox.put_nowait(ending)


class Triggers(BaseProbe):
    def __init__(self, workers: Workers, home: Home, cutter: LogCutter) -> None:
        self._workers = workers
        self._home = home
        self._cutter = cutter
        self._serials = count()
        self._host: _Host | None = None

    async def wait(self, order: StartWait, say: Say) -> None:
        deaths = 0
        while True:
            host = self._host_for(order.file)
            with self._cutter.watching(str(self._home.log_path(order.log_id)), _MEASURE_LOG_S):
                ending = await self._run(host, order, say)
            if isinstance(ending, Answer):
                return say(ending)
            deaths += not host.is_outdated
            if deaths > _MAX_DEATHS:
                return say(Answer(f"the process that runs triggers {ending}, for the {deaths}th time", Outcome.FAILED))

    async def close(self) -> None:
        if self._host:
            self._host.end()

    async def _run(self, host: _Host, order: StartWait, say: Say) -> Answer | ProcessEnded:
        serial, arguments = next(self._serials), order.wait.arguments
        inbox = host.inboxes[serial] = asyncio.Queue()
        host.process.send(StartTrigger(serial, order.file, str(self._home.log_path(order.log_id)), **arguments))
        try:
            while isinstance(message := await inbox.get(), Answer) and not message.outcome:
                log.warning("%s %s: %s", order.run.dag_id, order.run.run_id, message.text)
                say(message)
            return message
        finally:
            del host.inboxes[serial]
            host.process.send(StopTrigger(serial))
            if not host.inboxes:
                host.end()

    def _host_for(self, file: str) -> _Host:
        version = self._workers.parses[file]
        if self._host and self._host.versions.get(file, version) != version:
            self._host.is_outdated = True
            self._host.end()
        if self._host is None or not self._host.process.is_usable:
            self._host = _Host(self._workers)
        self._host.versions[file] = version
        return self._host
