"""A throwaway PostgreSQL for Airflow, with stock durability: fsync and synchronous_commit are on."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from bench.systems.system import HOST, free_port


@contextmanager
def postgres(until):
    """Gives its URL."""
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    address = ["-h", HOST, "-p", str(free_port())]
    with tempfile.TemporaryDirectory(prefix="evflow-bench-") as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        options["env"] = {"LC_ALL": "C.UTF-8"}
        if os.geteuid() == 0:  # it refuses to run as root
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        subprocess.check_call([programs / "initdb", "data", "-U", "bench", "-A", "trust", "--no-sync"], **options)
        with subprocess.Popen([programs / "postgres", "-D", "data", *address, "-k", "", "-N", "200"], **options) as run:
            try:
                until(lambda: subprocess.call([programs / "pg_isready", *address, "-U", "bench"], **options) == 0)
                yield f"postgresql+psycopg2://bench@{HOST}:{address[-1]}/postgres"
            finally:
                run.send_signal(signal.SIGQUIT)
