"""The wall clock, and timers that keep to it."""

import asyncio
import time
from collections.abc import Callable

from evflow.core.inputs import Input
from evflow.core.instants import SECOND, Instant

_CLOCK_CHECK_S = 5


def now() -> Instant:
    return time.time_ns() // 1000


class Timers:
    def __init__(self, fire: Callable[[Input], object]) -> None:
        self._fire = fire
        self._timers: dict[Input | asyncio.Future[None], tuple[Instant, asyncio.TimerHandle]] = {}

    async def sleep_until(self, at: Instant) -> None:
        alarm = asyncio.get_running_loop().create_future()
        self.set(alarm, at)
        try:
            await alarm
        finally:
            self.set(alarm, None)

    def set(self, input: Input | asyncio.Future[None], at: Instant | None) -> None:
        if earlier := self._timers.pop(input, None):
            earlier[1].cancel()
        if at is not None:
            self._timers[input] = at, asyncio.get_running_loop().call_later((at - now()) / SECOND, self._expire, input)

    def _expire(self, input: Input | asyncio.Future[None]) -> None:
        at, _ = self._timers.pop(input)
        if now() < at:
            self.set(input, at)
        elif isinstance(input, Input):
            self._fire(input)
        elif not input.done():
            input.set_result(None)

    async def run(self) -> None:
        """The loop's clock ignores changes to the wall clock and stops in a suspend, so set the timers anew then."""
        try:
            while True:
                lead = time.time() - time.monotonic()
                await asyncio.sleep(_CLOCK_CHECK_S)
                if time.time() - time.monotonic() - lead > 0.1:
                    for input, (at, _) in list(self._timers.items()):
                        self.set(input, at)
        finally:
            for input in list(self._timers):
                self.set(input, None)
