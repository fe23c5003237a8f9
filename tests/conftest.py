import pytest

pytest.register_assert_rewrite("support")

from support.project import Project  # noqa: E402
from support.scheduler import Scheduler  # noqa: E402


@pytest.fixture
def make_scheduler():
    made = []
    yield lambda **options: made.append(Scheduler(**options)) or made[-1]
    for scheduler in made:
        scheduler.db.close()


@pytest.fixture
def scheduler(make_scheduler):
    return make_scheduler()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    yield project
    if project.process:
        project.stop()
