"""Gives a project synthetic labels, by import or through a draw."""

from hemra.report import draws
from hemra.report.tables import Tables
from hemra.store.folder import Store

from .trials import write

CALIBRATED = ("compare", "plain", "smooth", "--judge", "quality", "--calibrated")


def import_rows(project, rows, code=0):
    lines = [("run", "trial", "criterion", "value"), *rows]
    write(project.folder / "labels.csv", "".join(",".join(map(str, line)) + "\n" for line in lines))
    return project.hemra("label", "import", "labels.csv", "--judge", "quality", code=code)


def label_draw(project, tasks, cells=("plain", "smooth")):
    with Tables(Store(project.folder / ".hemra")) as tables:
        draw = draws.start_draw(tables, cells, "quality")
        for number in range(tasks * len(cells)):
            step = draws.step_at(tables, draw, number, {})
            is_wrong = "WRONG" in "".join(step.passages)
            draws.record_step(
                tables, draw, number, ["0" if is_wrong else str(len(q.choices) - 1) for q in step.questions]
            )
    return draw
