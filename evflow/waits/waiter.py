"""Runs the coroutine of each wait. Whatever goes wrong in one ends only that one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from importlib import import_module

from evflow.connections.masking import hide
from evflow.core.effects import StartWait
from evflow.core.inputs import WaitAnswered
from evflow.core.states import Outcome
from evflow.core.wait_specs import Answer
from evflow.exceptions import EvflowError
from evflow.waits.probe import BaseProbe, Surroundings

log = logging.getLogger(__name__)

_LONGEST_TEXT = 500


@dataclass(slots=True)
class _Teller:
    """Passes on each answer that differs from the last. A closure would take five times the memory."""

    tell: Callable[[WaitAnswered], None]
    order: StartWait
    last: Answer | None = None

    def __call__(self, answer: Answer) -> None:
        if answer != self.last:
            self.last = answer
            self.tell(WaitAnswered(self.order.attempt_id, _storable(answer, self.order)))


class Waiter:
    def __init__(
        self,
        surroundings: Surroundings,
        tell: Callable[[WaitAnswered], None],
        insist: Callable[[WaitAnswered], Awaitable[object]],
        probes: dict[str, BaseProbe],
    ) -> None:
        self._surroundings = surroundings
        self._tell, self._insist = tell, insist
        self._probes = probes
        self._importing = asyncio.Lock()
        self._waits: dict[int, asyncio.Task[None]] = {}

    def start(self, order: StartWait) -> None:
        self.stop(order.attempt_id)
        self._waits[order.attempt_id] = asyncio.create_task(self._serve(order), name="wait")

    def stop(self, attempt_id: int) -> None:
        if wait := self._waits.pop(attempt_id, None):
            wait.cancel()

    async def check(self, order: StartWait) -> Answer:
        """For a user's own `poke` that calls a built-in one."""
        try:
            return _storable(await (await self._probe(order.wait.kind)).check(order), order)
        except Exception as error:
            return _storable(_failure(error), order)

    async def run(self) -> None:
        try:
            await asyncio.Future()
        finally:
            waits, self._waits = list(self._waits.values()), {}
            for wait in waits:
                wait.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
            await asyncio.gather(*(probe.close() for probe in self._probes.values()))

    async def _serve(self, order: StartWait) -> None:
        say = _Teller(self._tell, order)
        try:
            if order.wait.not_before:
                await self._surroundings.sleep_until(order.wait.not_before)
            answer = _storable(await (await self._probe(order.wait.kind)).wait(order, say), order)
        except Exception as error:
            answer = _storable(_failure(error), order)
        await self._insist(WaitAnswered(order.attempt_id, answer))

    async def _probe(self, kind: str) -> BaseProbe:
        if kind not in self._probes:
            async with self._importing:
                if kind not in self._probes:  # a driver can take a second to import
                    module = await asyncio.to_thread(import_module, f"evflow.waits.probes.{kind}")
                    self._probes[kind] = module.Probe(self._surroundings)
        return self._probes[kind]


def _failure(error: Exception) -> Answer:
    if not isinstance(error, EvflowError):
        log.error("A wait failed unexpectedly.", exc_info=error)
    return Answer(str(error) if isinstance(error, EvflowError) else repr(error), Outcome.FAILED)


def _storable(answer: Answer, order: StartWait) -> Answer:
    """Its text may come from another system."""
    if order.wait.secrets:
        answer = replace(answer, text=hide(answer.text, order.wait.secrets))
    if answer.text.isprintable() and len(answer.text) <= _LONGEST_TEXT:
        return answer
    line = " ".join(answer.text[: 2 * _LONGEST_TEXT].split())[:_LONGEST_TEXT]
    return replace(answer, text="".join(each if each.isprintable() else "?" for each in line))
