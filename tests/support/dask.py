"""A real Dask cluster on loopback, started as its manual says. Its tests belong to the xdist group `dask`."""

import os
import sys
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from support.programs import free_port, is_listening, running

DASK = str(Path(sys.executable).with_name("dask"))
_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class DaskCluster:
    def __init__(self, folder):
        self.folder, self.port, self._workers = folder, free_port(), 0
        self.address = f"tcp://127.0.0.1:{self.port}"

    def scheduler(self, **env):
        command = [DASK, "scheduler", "--port", str(self.port), *_LOOPBACK]
        return self._running(command, "scheduler.log", lambda: is_listening(self.port), env)

    def worker(self, *flags, **env):
        """Without `--no-nanny`, the process is the nanny, which replaces a worker that dies."""
        self._workers += 1
        log = self.folder / f"worker-{self._workers}.log"
        command = [DASK, "worker", self.address, "--nthreads", "4", *_LOOPBACK, *flags]
        return self._running(command, log.name, lambda: "Registered to" in log.read_text(), env)

    def client(self):
        return import_module("distributed").Client(self.address, set_as_default=False)

    def _running(self, command, log, is_ready, env):
        own = {"HOME": str(self.folder), "TMPDIR": str(self.folder), "PATH": os.environ["PATH"]}
        return running(command, self.folder / log, is_ready, cwd=self.folder, env=own | env)


@contextmanager
def running_dask(folder):
    cluster = DaskCluster(folder)
    with ExitStack() as stack:
        stack.enter_context(cluster.scheduler())
        yield cluster
