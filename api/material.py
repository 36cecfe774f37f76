"""Checks a judge's tasks/TASK/ folders against the tasks that it is about to judge."""

from collections.abc import Iterable

from ..formats.errors import suggest
from ..formats.judge import Judge
from ..formats.task_material import TASKS, folder_name
from ..sandbox.interface import Note
from .census import Census


def check_material(census: Census, judges: Iterable[Judge], note: Note) -> None:
    """Names a folder that no task uses, which is usually misspelt."""
    wanted = census.scratch.distinct(map(folder_name, census.tasks()))
    for judge in judges:
        if unused := sorted(folder for folder in judge.by_task if folder not in wanted):
            without = census.scratch.distinct(folder for folder in wanted if folder not in judge.by_task)
            hint = f"; {suggest(unused[0], without)}" if without else ""
            problem = f"{len(unused):,} folder(s) fit no task to be judged, such as {TASKS}/{unused[0]}"
            note(f"Judge {judge.name}: {problem}{hint}")
