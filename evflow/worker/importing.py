"""Importing one DAG file."""

import importlib
import importlib.util
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from evflow.core.names import YAML_SUFFIXES
from evflow.exceptions import DagError
from evflow.protocol.plugins import plugins_folder
from evflow.protocol.requests import IsDagFile
from evflow.sdk import link, registry
from evflow.sdk.dag import DAG


def import_dags(dag_folder: Path, file: str) -> dict[str, DAG]:
    path = dag_folder / file
    extend_path(dag_folder, path)
    # Cached bytecode is checked by size and whole seconds, and would miss a quick edit to a local module.
    sys.dont_write_bytecode = True

    module = ModuleType(_module_name(path))
    module.__file__, module.__package__ = str(path), ".".join(Path(file).parent.parts)
    sys.modules[module.__name__] = module
    pid = os.getpid()
    if file.lower().endswith(YAML_SUFFIXES):
        from evflow.yaml_dags.loading import run_yaml  # slow to import, and many projects never need it

        run_yaml(path, vars(module))
    else:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    if os.getpid() != pid:
        os._exit(0)  # the file forked, and only one copy may answer the server

    dags: dict[str, DAG] = {}
    for dag, place in registry.dags.items():
        if not _belongs_to(module, dag, dag_folder):
            continue
        if dag.dag_id in dags and not dag._dialect.is_airflow:  # in Airflow the last one wins
            raise DagError(f"{place}: the DAG id {dag.dag_id!r} is already used in {registry.dags[dags[dag.dag_id]]}.")
        dags[dag.dag_id] = dag
    return dags


def extend_path(dag_folder: Path, path: Path | None = None) -> None:
    """At its end, so that a file called email.py does not replace the standard library's."""
    beside = path.parent if path else dag_folder
    folders = [dag_folder, plugins_folder(dag_folder), beside, dag_folder.parent, dag_folder.parent / "config"]
    sys.path += dict.fromkeys(map(str, folders))
    importlib.invalidate_caches()


def _module_name(path: Path) -> str:
    """The name that imports it, if there is one, so that a spawned process can find the file's functions."""
    if path.stem.isidentifier() and path.stem not in sys.modules:
        found = importlib.util.find_spec(path.stem)
        if found and found.origin == str(path):
            return path.stem
    return f"evflow_dag_file_{path.stem}"


def _belongs_to(module: ModuleType, dag: DAG, dag_folder: Path) -> bool:
    if (origin := registry.dags[dag].file) != module.__file__ and _is_loaded(Path(origin), dag_folder):
        return False
    # Airflow finds only those that have had a `with` block, or that a variable of the file holds.
    is_found = dag.auto_register and (dag._was_entered or not dag._dialect.is_airflow)
    return is_found or any(value is dag for value in vars(module).values())


@cache
def _is_loaded(path: Path, dag_folder: Path) -> bool:
    return path.is_relative_to(dag_folder) and link.ask(IsDagFile(str(path.relative_to(dag_folder))), bool)
