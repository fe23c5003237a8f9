"""Sees each attempt through: from the core's order to launch it until its end is stored."""

import asyncio

from evflow.core.inputs import AttemptBegan, PushXCom
from evflow.core.records import Launch
from evflow.core.refusals import Refusal
from evflow.core.states import Outcome
from evflow.executors.interface import Executor
from evflow.protocol.messages import Push, Reply, Request
from evflow.server.clock import now
from evflow.server.engine import Engine
from evflow.server.home import Home
from evflow.server.loader import Loader
from evflow.server.tasks import Tasks
from evflow.store import queries
from evflow.store.database import Store

# Most of a short task's cost is commits, so its process id is stored only with its end.
_SHORT_TASK_S = 0.05


class Supervisor:
    def __init__(
        self, engine: Engine, store: Store, home: Home, executor: Executor, loader: Loader, tasks: Tasks
    ) -> None:
        self.engine = engine
        self.store = store
        self.home = home
        self.tasks = tasks
        self._executor = executor
        self._loader = loader
        self.running: set[asyncio.Task[None]] = set()

    def launch(self, launch: Launch) -> None:
        task = self.tasks.start(self._supervise(launch), f"attempt {launch.attempt_id}")
        self.running.add(task)
        task.add_done_callback(self.running.remove)

    def kill(self, attempt_id: int) -> None:
        # Behind the first step of a launch from the same commit.
        asyncio.get_running_loop().call_soon(self._executor.kill, attempt_id)

    async def _supervise(self, launch: Launch) -> None:
        link = _Link(self, launch)
        try:
            report = await self._executor.run(launch, link)
        finally:
            link.close()
        await self.engine.insist(report)
        if report.outcome is Outcome.UNSTARTED:
            self._loader.import_failed(launch.file, report.reason)


class _Link:
    def __init__(self, supervisor: Supervisor, launch: Launch) -> None:
        self._supervisor = supervisor
        self._launch = launch
        self._timer: asyncio.TimerHandle | None = None
        self.log_path = str(supervisor.home.log_path(launch.attempt_id))

    def began(self, pid: int) -> None:
        supervisor, report = self._supervisor, AttemptBegan(self._launch.attempt_id, pid, now())
        self._timer = asyncio.get_running_loop().call_later(
            _SHORT_TASK_S, lambda: supervisor.tasks.start(supervisor.engine.insist(report), "report")
        )

    async def answer(self, request: Request) -> Reply:
        if not isinstance(request, Push):
            run = self._launch.run.id
            return Reply(await self._supervisor.store.look_up(queries.pull_xcoms, run, request.task_ids, request.key))
        try:
            await self._supervisor.engine.insist(PushXCom(self._launch.attempt_id, request.key, request.value))
        except Refusal as refusal:
            return Reply(error=str(refusal))
        return Reply()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
