"""The `evflow` command, with a stopwatch on each turn of its loop. It is run as a script.

/metrics tries the loop once a second, and so misses most stalls. This misses none, for about a microsecond a turn. The
file that STALLS names holds two doubles: the longest turn, and the most processor time in one. Its reader resets them.
"""

import mmap
import os
import selectors
import sys
from time import monotonic, thread_time

from evflow.cli.main import main


class TimedSelector(selectors.DefaultSelector):
    woke_at = None

    def select(self, timeout=None):
        if self.woke_at:
            longest[0] = max(longest[0], monotonic() - self.woke_at)
            longest[1] = max(longest[1], thread_time() - self.used)
        ready = super().select(timeout)
        self.woke_at, self.used = monotonic(), thread_time()
        return ready


with open(os.environ["STALLS"], "r+b") as file:
    longest = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
selectors.DefaultSelector = TimedSelector
sys.exit(main())
