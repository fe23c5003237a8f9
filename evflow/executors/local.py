"""Each attempt in a fresh process on this machine."""

import asyncio
import signal
from dataclasses import replace

from evflow.core.inputs import AttemptEnded
from evflow.core.records import Launch
from evflow.core.states import Outcome
from evflow.executors.interface import AttemptLink
from evflow.executors.process import Process, ProcessEnded
from evflow.executors.workers import ImportFailed, Workers
from evflow.protocol.messages import Execute, Request

GRACE_S = 3  # between SIGTERM and SIGKILL


class LocalExecutor:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._preparing: dict[int, asyncio.Timeout] = {}
        self._running: dict[int, Process] = {}

    def expect(self, launch: Launch) -> None:
        self._workers.expect(launch.file)

    async def run(self, launch: Launch, link: AttemptLink) -> AttemptEnded:
        attempt_id = launch.attempt_id
        try:
            async with asyncio.timeout(None) as self._preparing[attempt_id]:
                process = await self._prepare(launch.file)
        except TimeoutError:
            return AttemptEnded(attempt_id, Outcome.UNSTARTED)
        except (ImportFailed, OSError) as failure:
            return AttemptEnded(attempt_id, Outcome.UNSTARTED, str(failure))
        finally:
            del self._preparing[attempt_id]

        self._running[attempt_id] = process
        try:
            return replace(await self._execute(process, launch, link), pid=process.pid)
        finally:
            process.kill()
            del self._running[attempt_id]

    def kill(self, attempt_id: int) -> None:
        loop = asyncio.get_running_loop()
        if process := self._running.get(attempt_id):
            process.kill(signal.SIGTERM)
            loop.call_later(GRACE_S, process.kill)
        elif (preparing := self._preparing.get(attempt_id)) and not preparing.expired():
            preparing.reschedule(loop.time())
            loop.call_soon(self.kill, attempt_id)  # in case it starts in this very turn of the loop

    async def _prepare(self, file: str) -> Process:
        process = await self._workers.process_for(file)
        try:
            await process.started()
        except ProcessEnded as ending:
            raise ImportFailed(f"The process that was to run the task {ending}.") from None
        except asyncio.CancelledError:
            process.retire()
            raise
        return process

    async def _execute(self, process: Process, launch: Launch, link: AttemptLink) -> AttemptEnded:
        process.send(Execute(launch, link.log_path))
        link.began(await process.started())
        try:
            while isinstance(message := await process.receive(), Request):
                process.send(await link.answer(message))
        except ProcessEnded as ending:
            outcome = Outcome.INTERRUPTED if ending.exit_code is None else Outcome.FAILED
            return AttemptEnded(launch.attempt_id, outcome, f"its process {ending}")
        assert isinstance(message, AttemptEnded)
        return message
