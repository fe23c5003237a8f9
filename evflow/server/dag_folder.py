"""Looking at the DAG folder. All of this blocks, so it runs off the loop."""

import os
from collections.abc import Iterable
from pathlib import Path

from evflow.core.globs import stamp
from evflow.core.names import YAML_SUFFIXES

Stamps = dict[str, str | None]  # by absolute path; None for a file that is not there


def list_dag_files(folder: Path) -> set[str] | None:
    """Relative paths. None if the folder cannot be read just now, which says nothing about its DAGs."""
    files, errors = set(), list[OSError]()
    for parent, children, names in os.walk(folder, onerror=errors.append, followlinks=True):
        real = os.path.realpath(parent)
        children[:] = [name for name in children if _is_source_folder(os.path.join(parent, name), real)]
        for name in names:
            file = os.path.relpath(os.path.join(parent, name), folder)
            # A name that is not text could be neither stored nor shown.
            if is_dag_file(name) and not name.startswith(".") and file.isprintable():
                files.add(file)
    return None if any(error.filename == str(folder) for error in errors) else files


def is_dag_file(path: str) -> bool:
    """By its name alone. Only a worker looks inside."""
    return path.endswith(".py") or path.lower().endswith(YAML_SUFFIXES)


def _is_source_folder(path: str, real_parent: str) -> bool:
    name = os.path.basename(path)
    is_loop = os.path.islink(path) and Path(real_parent).is_relative_to(os.path.realpath(path))
    is_virtualenv = os.path.exists(os.path.join(path, "pyvenv.cfg"))
    return not (name.startswith(".") or name == "__pycache__" or is_loop or is_virtualenv)


def read_stamps(paths: Iterable[str]) -> Stamps:
    stamps: Stamps = {}
    for path in paths:
        try:
            stamps[path] = stamp(os.stat(path))
        except OSError:
            stamps[path] = None
    return stamps
