"""The documentation's examples."""

import re
from pathlib import Path

from support.project import until

CHECKOUT = Path(__file__).parents[2]


def serve_examples(project, page):
    for number, source in enumerate(re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)):
        project.write(f"dags/example{number}.py", source)
    project.start()
    until(lambda: project.dag_ids() or project.import_errors())
    assert not project.import_errors()


def test_readme(project):
    serve_examples(project, "README.md")
    project.write("logs/monday.txt", "a\nb\nc\n")
    assert project.log(project.ended_runs("count_visits")[0], "count") == "3 new visits\n"


def test_dags_page(project):
    serve_examples(project, "docs/dags.md")
    assert project.result(project.run("nightly", logical_date="2026-01-31"), "announce") == "2026-01-31 is in"


def test_datasets_page(project):
    serve_examples(project, "docs/datasets.md")
    project.run("import_orders")
    project.post("ecb://rates/eur")
    project.ended_runs("audit", 2)
    assert project.log(project.ended_runs("report")[0], "show").startswith("[('warehouse://orders', {'rows': 31}), ")
