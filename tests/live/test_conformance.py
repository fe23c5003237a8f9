"""The cases recorded from Airflow, all on one server."""

import subprocess
import sys
from pathlib import Path

from support.project import EVFLOW

FOLDER = Path(__file__).parents[1] / "conformance"


def test_dags_end_as_they_do_in_airflow(project):
    names = [path.stem for path in FOLDER.glob("cases/*.py")]
    command = [sys.executable, FOLDER / "check.py", "--evflow", EVFLOW, "--timeout", "90", "--startup-timeout", "30"]
    done = subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True, check=False)
    assert done.stdout == f"{len(names)} passed, 0 failed\n"
