"""ObjectStoragePath, for local files."""

import os
import re
import shutil
import sys
from pathlib import Path, PosixPath
from typing import Any, Self

from evflow.exceptions import EvflowError

_URI = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?:[^/@]*@)?(?P<path>.*)", re.IGNORECASE | re.DOTALL)


class ObjectStoragePath(PosixPath):
    """A `pathlib.Path` that also takes `file://` URIs. As in Airflow, local files need nothing from a connection."""

    protocol = "file"

    def __new__(cls, *parts: Any, conn_id: str | None = None, protocol: str | None = None) -> Self:
        return super().__new__(cls, *_local(parts, protocol))

    def __init__(self, *parts: Any, conn_id: str | None = None, protocol: str | None = None) -> None:
        if sys.version_info >= (3, 12):  # before that, a path is complete once it is made
            super().__init__(*_local(parts, protocol))

    @property
    def path(self) -> str:
        return str(self.absolute())

    def size(self) -> int:
        return self.stat().st_size

    def copy(self, dst: str | os.PathLike[str], recursive: bool = False) -> None:
        target = self._target(dst, recursive)
        if self.is_dir():
            shutil.copytree(self, target, dirs_exist_ok=True)
        else:
            shutil.copy(self, target)

    def move(self, path: str | os.PathLike[str], recursive: bool = False) -> None:
        shutil.move(self, self._target(path, recursive))

    def _target(self, path: str | os.PathLike[str], recursive: bool) -> Path:
        if self.is_dir() and not recursive:
            raise IsADirectoryError(f"{self} is a folder. Pass recursive=True.")
        target = ObjectStoragePath(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        return target


def _local(parts: tuple[Any, ...], protocol: str | None) -> tuple[Any, ...]:
    if parts and isinstance(parts[0], str) and (uri := _URI.fullmatch(parts[0])):
        protocol, parts = uri["scheme"].lower(), (uri["path"], *parts[1:])
    if protocol not in (None, "", "file", "local"):
        raise EvflowError(
            f"evflow's ObjectStoragePath reaches only local files, not {protocol}://. Use the store's own library."
        )
    return parts
