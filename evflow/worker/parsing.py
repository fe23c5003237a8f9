"""Turning a DAG file into specs, and finding out what it depends on."""

import os
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

import evflow
from evflow.core.globs import stamp
from evflow.core.specs import DagSpec
from evflow.exceptions import DagError
from evflow.protocol.messages import Parsed
from evflow.sdk import registry
from evflow.sdk.dag import DAG
from evflow.sdk.describe import describe
from evflow.worker.failures import describe_failure
from evflow.worker.importing import import_dags

_LIBRARY_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        os.path.dirname(evflow.__file__),
    )
)


def parse(dag_folder: Path, file: str) -> Parsed:
    """Leaves an audit hook behind, so the process must end afterwards."""
    sources = _Sources(dag_folder)
    sys.addaudithook(sources.note)
    modules_before, environment_before = set(sys.modules), dict(os.environ)
    try:
        specs = [_describe(dag, file) for dag in import_dags(dag_folder, file).values()]
    except BaseException as error:
        found = sources.stop()
        return Parsed(error=describe_failure(error), sources=found)

    # A library may read its settings from the environment on import, so then it must not be imported ahead of the file.
    libraries = _libraries_beyond(modules_before) if os.environ == environment_before else []
    warnings = [
        f"{place}: @dag {function.__name__} is never called, so it defines no DAG. Add the line: {function.__name__}()"
        for function, place in registry.uncalled_factories.items()
        if place.file == str(dag_folder / file) and not function.__code__.co_argcount
    ]
    return Parsed(specs, warnings=warnings, sources=sources.stop(), libraries=libraries)


def _describe(dag: DAG, file: str) -> DagSpec:
    place = registry.dags[dag]
    try:
        return describe(dag, file, place.line)
    except DagError as error:
        raise DagError(f"{place}: in the DAG {dag.dag_id!r}: {error}") from None


def _libraries_beyond(known: set[str]) -> list[str]:
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return [name for name, file in files.items() if name not in known and str(file).startswith(_LIBRARY_FOLDERS)]


class _Sources:
    """The local modules that an import reads, wherever they are, and the data files that it reads in the project."""

    def __init__(self, dag_folder: Path) -> None:
        self._project = os.path.join(dag_folder.parent, "")
        self._stamps: dict[str, str | None] = {}
        self._written: set[str] = set()
        self._is_stopped = False

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_stopped or event != "open" or not isinstance(arguments[0], str | os.PathLike):
            return
        path = os.path.abspath(arguments[0])
        if path.startswith(_LIBRARY_FOLDERS):
            return
        if os.path.basename(os.path.dirname(path)) == "__pycache__":
            module = os.path.basename(path).partition(".")[0]
            path = os.path.join(os.path.dirname(os.path.dirname(path)), f"{module}.py")
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
        elif path not in self._stamps and (path.endswith(".py") or path.startswith(self._project)):
            # Stamped before it is read, so that an edit in between shows as a change.
            self._stamps[path] = stamp(os.stat(path)) if os.path.exists(path) else None

    def stop(self) -> dict[str, str | None]:
        """Without those that it also wrote, which would have it parsed again for ever."""
        self._is_stopped = True
        return {path: stamp for path, stamp in self._stamps.items() if path not in self._written}
