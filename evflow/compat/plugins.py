"""Airflow's plugins. Only their macros need finding, since a timetable works wherever it is defined."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from evflow.protocol.ignoring import IgnoreRules, walk
from evflow.sdk import registry
from evflow.sdk.settings import server_settings

_WORKING = ("name", "macros", "timetables")

_classes: list[type["AirflowPlugin"]] = []


class AirflowPlugin:
    name: str | None = None
    macros: Sequence[Any] = ()
    timetables: Sequence[type] = ()

    def __init_subclass__(cls) -> None:
        _classes.append(cls)
        for name, value in vars(cls).items():
            if not name.startswith("_") and name not in _WORKING and isinstance(value, list | tuple) and value:
                registry.no_effect(f"{cls.__name__}.{name}", "only a plugin's macros and timetables are used")

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        """Called in each process that loads the plugin."""


def plugins_folder(dag_folder: Path) -> Path:
    return dag_folder.parent / os.path.expanduser(os.environ.get("AIRFLOW__CORE__PLUGINS_FOLDER") or "plugins")


@cache
def load_plugins() -> None:
    """As in Airflow, one that fails stops no DAG."""
    settings = server_settings()
    folder = plugins_folder(Path(settings["dags"]))
    for file in sorted(walk(folder, IgnoreRules(settings["airflowignore_syntax"])) or ()):
        path = folder / file
        try:
            if path.suffix == ".py" and b"AirflowPlugin" in path.read_bytes():
                _run(path)
        except Exception as error:
            text = f"The plugin in {file} has no effect, as it fails to import: {type(error).__name__}: {error}"
            registry.warn(text, registry.Place(str(path), 1))


def _run(path: Path) -> None:
    known = len(_classes)
    module = ModuleType(f"evflow_plugin_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    for plugin in _classes[known:]:
        plugin.on_load()


def macros_of(name: str) -> dict[str, Any] | None:
    """None if no plugin has that name."""
    if not any(plugin.name == name for plugin in _classes):
        load_plugins()
    plugin = next((each for each in _classes if each.name == name), None)
    return None if plugin is None else {macro.__name__: macro for macro in plugin.macros}
