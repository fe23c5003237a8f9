"""Where Airflow's plugins are. The server only reads them; workers import them when a macro is wanted."""

import os
from pathlib import Path

from evflow.protocol.ignoring import IgnoreRules, walk

MARK = "AirflowPlugin"  # other files of the folder are only there to be imported


def plugins_folder(dag_folder: Path) -> Path:
    return dag_folder.parent / os.path.expanduser(os.environ.get("AIRFLOW__CORE__PLUGINS_FOLDER") or "plugins")


def plugin_modules(dag_folder: Path, ignore_syntax: str | None) -> list[Path]:
    folder = plugins_folder(dag_folder)
    paths = (folder / file for file in sorted(walk(folder, IgnoreRules(ignore_syntax)) or ()) if file.endswith(".py"))
    return list(filter(os.path.isfile, paths))
