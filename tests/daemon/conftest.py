import pytest


@pytest.fixture
def jobs_and_judge(project):
    """What `WATCH` names."""
    (project.folder / "jobs").mkdir()
    project.judge()
