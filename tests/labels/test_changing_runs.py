"""Runs go on changing after a draw is made. All labels here are synthetic."""

import shutil

from hemra.report import draws
from hemra.report.tables import Tables
from hemra.store.folder import Store
from support.labels import CALIBRATED, import_rows, label_draw
from support.trials import write, write_trial


def add_tasks(project, numbers, plain, smooth):
    for number in numbers:
        write_trial(project.folder / "jobs/plain", f"task-{number:02}", answer=plain)
        write_trial(project.folder / "jobs/smooth", f"task-{number:02}", answer=smooth)
    project.provider.script = lambda request: request.verdict(good="WRONG" not in request.text)
    project.judge()
    project.hemra("run", "jobs", "--judge", "quality")


def test_an_early_draw_is_no_dead_end_and_claims_no_win_that_later_tasks_undo(project):
    add_tasks(project, range(3), "WRONG", "Right")
    early = label_draw(project, 1)
    add_tasks(project, range(3, 20), "WRONG", "Right")
    assert "label 20 more tasks" in project.hemra(*CALIBRATED, code=1).stdout
    assert label_draw(project, 20).id != early.id
    score = project.json(*CALIBRATED)["rows"][0]
    assert (score["verdict"], score["ci_high"]) == ("better", 1)
    add_tasks(project, range(20, 41), "Right", "WRONG")
    result = project.json(*CALIBRATED)
    assert result["rows"][0]["verdict"] == "inconclusive" and "20 of the 41 tasks" in result["conclusion"]


def test_labels_of_replaced_trials_correct_nothing_and_a_new_draw_can_be_made(project):
    add_tasks(project, range(20), "WRONG", "Right")
    old = label_draw(project, 20)
    shutil.rmtree(project.folder / "jobs/smooth")
    for number in range(20):
        write_trial(project.folder / "jobs/smooth", f"task-{number:02}", answer="WRONG")
    project.hemra("run", "jobs", "--judge", "quality")
    assert project.json(*CALIBRATED, code=1)["labelled_tasks"] == 0
    assert label_draw(project, 1).id != old.id


def test_a_label_that_could_mean_two_criteria_is_refused(project):
    project.trial()
    folder = project.judge()
    for part in ("facts", "style"):
        write(folder / part / "rubric.toml", (folder / "rubric.toml").read_text())
    (folder / "rubric.toml").unlink()
    project.run()
    assert "facts" in import_rows(project, [("strong", "quorum__a1", "correct", 1)], code=2).stderr
    with Tables(Store(project.store)) as tables:
        asked = draws.step_at(tables, draws.start_draw(tables, ["strong"], "quality"), 0, {}).questions
    import_rows(project, [("strong", "quorum__a1", asked[0].name, 1)])
    assert project.json("judge", "calibrate", "quality")["labelled"] == 1
