"""A judge's tasks/TASK/ folders, each of which is laid over the rubric for that task alone."""

from collections.abc import Mapping
from pathlib import Path

from .errors import InputError

TASKS = "tasks"

Files = dict[str, bytes]


def split_material(
    folder: Path, files: Mapping[str, bytes], judge_wide: tuple[str, ...]
) -> tuple[Files, dict[str, Files]]:
    """The files that all tasks share, and each task's own, by the name of its folder."""
    shared: Files = {}
    by_task: dict[str, Files] = {}
    for name, data in files.items():
        if not name.startswith(f"{TASKS}/"):
            shared[name] = data
            continue
        task, _, inside = name.removeprefix(f"{TASKS}/").partition("/")
        if inside in judge_wide:
            raise InputError(f"{folder / name}: one task cannot have its own; keep one {inside}, in {folder}")
        if inside:
            by_task.setdefault(task, {})[inside] = data
        elif task.endswith((".toml", ".py")):
            raise InputError(f"{folder / name}: {TASKS}/ holds a folder for each task; move it into one, or out")
    return shared, by_task


def folder_names(task: str) -> tuple[str, str]:
    """Where the material of a task such as `org/name` may be, the more exact first."""
    return task.replace("/", "__"), task.rpartition("/")[2]
