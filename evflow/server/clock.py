"""The wall clock, and timers that keep to it."""

import asyncio
import time
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from itertools import count

from evflow.core.inputs import Input
from evflow.core.instants import SECOND, Instant

_CLOCK_CHECK_S = 5
_TIMERS_PER_TURN = 200

_Key = Input | asyncio.Future[None]
_Timer = tuple[Instant, int, _Key]  # the number keeps those of one instant in order


def now() -> Instant:
    return time.time_ns() // 1000


class Timers:
    """All share one timer of the loop, since its own are several times larger and each waiting sensor has one."""

    def __init__(self, fire: Callable[[Input], object]) -> None:
        self._fire = fire
        self._timers: dict[_Key, _Timer] = {}
        self._heap: list[_Timer] = []  # also has some that were since replaced or cancelled
        self._numbers = count()
        self._alarm: asyncio.TimerHandle | None = None

    async def sleep_until(self, at: Instant) -> None:
        alarm = asyncio.get_running_loop().create_future()
        self.set(alarm, at)
        try:
            await alarm
        finally:
            self.set(alarm, None)

    def set(self, input: _Key, at: Instant | None) -> None:
        self._timers.pop(input, None)
        if len(self._heap) > 2 * len(self._timers) + _TIMERS_PER_TURN:
            self._heap = list(self._timers.values())
            heapify(self._heap)
        if at is not None:
            timer = self._timers[input] = at, next(self._numbers), input
            heappush(self._heap, timer)
            if self._heap[0] is timer:
                self._set_alarm()

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        if self._heap:
            self._alarm = asyncio.get_running_loop().call_later((self._heap[0][0] - now()) / SECOND, self._expire)

    def _expire(self) -> None:
        try:
            for _ in range(_TIMERS_PER_TURN):
                if not self._heap or now() < self._heap[0][0]:
                    return
                timer = heappop(self._heap)
                input = timer[-1]
                if self._timers.get(input) is not timer:
                    continue
                del self._timers[input]
                if isinstance(input, Input):
                    self._fire(input)
                elif not input.done():
                    input.set_result(None)
        finally:
            self._set_alarm()

    async def run(self) -> None:
        """The loop's clock ignores changes to the wall clock and stops in a suspend, so the alarm is often set anew."""
        try:
            while True:
                await asyncio.sleep(_CLOCK_CHECK_S)
                self._set_alarm()
        finally:
            self._timers, self._heap = {}, []
            self._set_alarm()
