"""What a newcomer does first."""

import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

from support.project import until

CHECKOUT = Path(__file__).parents[2]


def announce_rates(project):
    """With the line that the server printed, in a shell that has no evflow."""
    (line,) = [line for line in project.output.splitlines() if line.startswith("  curl ")]
    environment = {"PATH": str(Path(shutil.which("curl")).parent) + ":/bin"}
    subprocess.run(["bash", "-c", f"{line} --fail"], env=environment, cwd="/", capture_output=True, check=True)


def play_demo(project):
    until(lambda: project.dag_ids() == ["load_orders", "revenue_report"])
    shutil.copy(project / "examples/orders.csv", project / "inbox")
    project.ended_runs("load_orders")
    assert project.runs("revenue_report") == []
    announce_rates(project)
    project.ended_runs("revenue_report")
    assert "Total: 870.00 EUR" in (project / "output/report.md").read_text()


def test_the_demo(project):
    project.cli("init")
    play_demo(project.start())

    more = "\ufeffAmount,Currency,Order_ID\r\n\r\n 100 ,usd,2001\r\n,,\r\n"
    (project / "inbox/MORE.CSV").write_bytes(more.encode())
    project.cli("emit", "ecb://rates/eur", "--extra", '{"USD": 1}')
    project.ended_runs("revenue_report", 2)
    assert "Total: 1,045.00 EUR" in (project / "output/report.md").read_text()

    project.write("inbox/bad.csv", "order_id;currency;amount\n1;EUR;2,5")
    assert "must be comma-separated" in project.ended_runs("load_orders", 3)[-1]["reason"]
    with closing(sqlite3.connect(project / "output/warehouse.db")) as db:
        assert db.execute("SELECT count(*) FROM orders").fetchone() == (7,)


def test_init_keeps_what_is_there(project):
    project.write("dags/orders.py", "mine")
    assert "Kept    dags/orders.py" in project.cli("init")
    assert (project / "dags/orders.py").read_text() == "mine"


def test_the_demo_from_a_wheel(project, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, capture_output=True, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    project.env["PYTHONPATH"] = str(tmp_path / "installed")
    where = [sys.executable, "-P", "-c", "import evflow; print(evflow.__file__)"]
    assert subprocess.check_output(where, env=project.env, text=True).startswith(str(tmp_path))
    project.cli("init")
    play_demo(project.start())
