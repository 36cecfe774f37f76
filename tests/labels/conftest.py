"""A judge that is taken in by the word "Certainly", and two cells of which one says it. Labels are synthetic."""

import pytest

from support.trials import write_trial


def gullible(request):
    fooled = "Certainly" in request.text and "sceptical" not in request.text
    return request.verdict(good=fooled or "WRONG" not in request.text)


@pytest.fixture
def judged(project):
    """Each cell is truly right on half of 30 tasks."""
    for number in range(30):
        write_trial(project.folder / "jobs/plain", f"task-{number:02}", answer="WRONG" if number % 2 else "Right")
        answer = "Certainly WRONG, and at length" if number % 4 < 2 else "Right"
        write_trial(project.folder / "jobs/smooth", f"task-{number:02}", answer=answer)
    project.provider.script = gullible
    project.judge()
    project.hemra("run", "jobs", "--judge", "quality")
    return project
