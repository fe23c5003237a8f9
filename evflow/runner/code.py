"""The DAG folder on a runner's machine: one that is there already, or a fresh copy of the server's bundle."""

import asyncio
import fcntl
import hashlib
import io
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evflow.exceptions import EvflowError
from evflow.protocol.roster import end_survivors
from evflow.runner.client import Client

DAGS_VARIABLE = "EVFLOW_WORKER_DAGS"

_SCRATCH_PREFIX = f"evflow-attempt-{os.getuid()}-"
_YOUNG_S = 5  # such a folder may not have been locked yet


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)  # until this process ends
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sweep() -> None:
    """Removes what runners have left that were killed, and ends any of their tasks that survived them."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError, EvflowError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if (status := os.fstat(lock)).st_uid == os.getuid() and status.st_mtime < time.time() - _YOUNG_S:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    end_survivors(folder / "workers")
                    shutil.rmtree(folder)
            finally:
                os.close(lock)


async def dag_folder(client: Client, scratch: Path) -> Path:
    if given := os.environ.get(DAGS_VARIABLE, "").strip():
        return _existing(given)
    home_id = client.ticket.name.split("-")[1]
    cache = scratch.with_name(f"evflow-code-{os.getuid()}-{home_id}.zip")
    # Only the server's word on the hash makes the cached file count, so it need not be trusted.
    cached, digest = await asyncio.to_thread(_read, cache)
    if fresh := await client.call("code", digest.encode()):
        await asyncio.to_thread(_keep, fresh, scratch / "code.zip", cache)
    os.environ.pop("AIRFLOW__CORE__PLUGINS_FOLDER", None)  # the bundle has them at the usual place
    return await asyncio.to_thread(_unpack, fresh or cached, scratch / "project")


def _existing(given: str) -> Path:
    if not (folder := Path(os.path.abspath(os.path.expanduser(given)))).is_dir():
        raise NotADirectoryError(f"there is no folder {folder}, which {DAGS_VARIABLE} names")
    return folder


def _read(cache: Path) -> tuple[bytes, str]:
    with suppress(OSError):
        data = cache.read_bytes()
        return data, hashlib.sha256(data).hexdigest()
    return b"", ""


def _keep(data: bytes, draft: Path, cache: Path) -> None:
    with suppress(OSError):
        draft.touch(0o600)
        draft.write_bytes(data)
        draft.replace(cache)


def _unpack(data: bytes, project: Path) -> Path:
    """A copy for each attempt, so that no task can change the code of the next."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for entry in archive.infolist():
            os.chmod(archive.extract(entry, project), entry.external_attr >> 16)
        folder = project / os.fsdecode(archive.comment)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
