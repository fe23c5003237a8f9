"""Inputs through the core, their changes into the store, and only then their effects and replies.

The core handles an input at once. Its changes join the next commit, which takes whatever queued up during the last
one. The core's state is therefore ahead of the store, and when a commit fails it is thrown away and rebuilt.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from evflow.core.effects import Effect
from evflow.core.history import Facts, NeedFacts, Question, outdated
from evflow.core.inputs import CoreRebuilt, Input
from evflow.core.machine import Core
from evflow.core.records import Change, Event, Launch, RunChange
from evflow.core.refusals import Refusal
from evflow.core.state import State, Step
from evflow.exceptions import EvflowError
from evflow.server.clock import now
from evflow.server.meters import Meters
from evflow.store import soundness
from evflow.store.database import Chore, Writer, probe

log = logging.getLogger(__name__)

_RETRY_S = 1
_CALM_S = 3  # longer than a report that insists takes to fail again


class NotStored(EvflowError):
    """The input came to nothing, and may be submitted again."""


@dataclass(eq=False)
class _Job:
    input: Input
    arrival: int
    reply: asyncio.Future[Any]
    result: Step | Refusal | None = None
    questions: set[Question[Any]] = field(default_factory=set)
    chore: Chore | None = None


class Engine:
    now = staticmethod(now)

    def __init__(
        self,
        writer: Writer,
        core: Core,
        perform: Callable[[Effect], None] = lambda _: None,
        expect: Callable[[Launch], None] = lambda _: None,
    ) -> None:
        """`perform` gets each effect after its commit, and `expect` hears of each launch before it."""
        self._expect = expect
        self._writer = writer
        self._core = core
        self._perform = perform
        self._arrivals = count()
        self._queued: list[_Job] = []
        self._changes: dict[int, Change] = {}
        self._work = asyncio.Event()
        self._is_broken = False
        self._has_failed = asyncio.Event()
        self.meters = Meters()
        self.fault: str | None = None  # why the last commit failed, if it did
        self.news = asyncio.Event()  # set, and then replaced, by each commit that has an event or a run's new state
        self.commits = 0  # that changed anything
        self.committed = asyncio.Event()  # set for a moment by each of them

    @property
    def state(self) -> State:
        """For reading only."""
        return self._core.state

    def submit(self, input: Input) -> asyncio.Future[Any]:
        """The reply comes once the input is stored. Raises a Refusal or NotStored. Cancelling undoes nothing."""
        job = _Job(input, next(self._arrivals), asyncio.get_running_loop().create_future())
        self._handle(job, {})
        return job.reply

    def tell(self, input: Input) -> None:
        """For an input that need not be repeated if it is not stored, since a rebuilt core asks for it again."""
        self.submit(input).add_done_callback(asyncio.Future.exception)

    async def insist(self, input: Input) -> Any:
        """For a report that exists nowhere else: submit it until it is stored."""
        while True:
            try:
                return await self.submit(input)
            except NotStored:
                await asyncio.sleep(_RETRY_S)

    async def do(self, chore: Chore) -> None:
        """Run it in the next commit. Raises NotStored.

        It comes after that commit's changes and before its answers. So it sees all that was decided from earlier
        answers, and no later decision rests on what it has removed.
        """
        if self._is_broken:
            raise self._not_stored()
        job = _Job(Input(), next(self._arrivals), asyncio.get_running_loop().create_future(), Step(), chore=chore)
        self._queued.append(job)
        self._work.set()
        await job.reply

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            if self._is_broken:
                await self._rebuild()
            else:
                await self._commit()

    async def look_for_recovery(self) -> None:
        """Otherwise only a write would end a fault, and a load balancer sends none to an unhealthy server."""
        while await self._has_failed.wait():
            self._has_failed.clear()
            await asyncio.sleep(_CALM_S)
            if self.fault and not self._has_failed.is_set():
                try:
                    await self.do(probe)
                except NotStored:
                    self._has_failed.set()

    def _handle(self, job: _Job, facts: Facts) -> None:
        if self._is_broken:
            _settle(job, self._not_stored())
            return
        try:
            job.result = step = self._core.handle(job.input, now(), facts)
            self._changes |= step.changes
            for effect in step.effects:
                if isinstance(effect, Launch):
                    self._expect(effect)
        except NeedFacts as need:
            job.questions.update(need.questions)
        except Refusal as refusal:
            job.result = refusal  # it may rest on changes that are not stored yet, so it waits like any reply
        except Exception as error:
            log.exception("evflow failed to handle %s. This is a bug; please report it.", type(job.input).__name__)
            _settle(job, error)
            self._break("an internal error")
            return
        self._queued.append(job)
        self._work.set()

    async def _commit(self) -> None:
        jobs, changes = self._queued, self._changes
        self._queued, self._changes = [], {}
        asking = sorted((job for job in jobs if job.result is None), key=lambda job: job.arrival)
        questions = [each for job in asking for each in job.questions]
        chores = [job.chore for job in jobs if job.chore]
        try:
            with self.meters.committing(changes.values()):
                facts = await self._writer.commit(changes.values(), questions, chores)
        except Exception as error:
            log.error("A commit failed, so nothing that depends on it has happened: %s", soundness.describe(error))
            self._queued[:0] = jobs
            self._break(soundness.describe(error))
            return

        if self.fault and (changes or probe in chores) and not self._is_broken:
            log.info("Commits work again.")
            self.fault = None
        if changes:
            self.commits += 1
            self.committed.set()
            self.committed.clear()
        if any(isinstance(change, (Event, RunChange)) for change in changes.values()):
            self.news.set()
            self.news = asyncio.Event()
        for job in jobs:
            if isinstance(job.result, Step):
                for effect in job.result.effects:
                    self._perform(effect)
            if job.result is not None:
                _settle(job, job.result)
        stale = set(outdated(self._changes.values())) if asking else set()
        for job in asking:
            self._handle(job, {question: facts[question] for question in job.questions - stale})
            if isinstance(job.result, Step):
                stale.update(outdated(job.result.changes.values()))

    def _break(self, fault: str) -> None:
        self._is_broken, self.fault = True, fault
        self._has_failed.set()
        for job in self._queued:
            _settle(job, self._not_stored())
        self._queued, self._changes = [], {}
        self._work.set()

    def _not_stored(self) -> NotStored:
        return NotStored(f"The server cannot store anything at the moment ({self.fault}). Try again.")

    async def _rebuild(self) -> None:
        await asyncio.sleep(_RETRY_S)  # the first step of the new core may well fail in the same way
        old = self.state
        try:
            self._core = Core(await self._writer.snapshot(), old.options, now())
        except Exception as error:
            log.error("Cannot read the store: %s", error)
            self._work.set()
            return
        self._is_broken = False
        self.tell(CoreRebuilt(frozenset(dag_id for dag_id, dag in old.dags.items() if dag.loaded), old.stopping))


def _settle(job: _Job, result: Step | Exception) -> None:
    if job.reply.cancelled():
        return
    if isinstance(result, Step):
        job.reply.set_result(result.reply)
    else:
        job.reply.set_exception(result)
