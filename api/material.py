"""Checks a judge's tasks/TASK/ folders against the tasks that it is about to judge."""

from ..formats.errors import InputError
from ..formats.task_material import TASKS, folder_names
from ..sandbox.interface import Note
from ..store.folder import Store
from .planning import Plan, Use
from .sampling import Candidate, judgeable


def check_material(store: Store, plans: list[Plan], note: Note) -> None:
    """Refuses a folder that two tasks would share, and names one that no task uses."""
    uses = {name: use for plan in plans for name, use in plan.judges.items() if use.judge.by_task}
    if not uses:
        return
    trials = [one for plan in plans for one in judgeable(store, plan)]
    for name, use in uses.items():
        unused = sorted(use.judge.by_task.keys() - _folders_in_use(use, trials))
        if unused and not plans[0].launch:  # The tasks that are still to be run have no trials yet.
            note(f"Judge {name}: {len(unused):,} folder(s) fit no task to be judged, such as {TASKS}/{unused[0]}.")


def _folders_in_use(use: Use, trials: list[Candidate]) -> set[str]:
    """Two agents may know one task by two names. To one agent, two names are two tasks."""
    owners: dict[tuple[str, object], str] = {}
    for one in trials:
        folder = use.judge.folder_of(one.task)
        if folder not in use.judge.by_task or (use.datasets and one.cell.dataset not in use.datasets):
            continue
        if (owner := owners.setdefault((folder, (one.cell.run, one.cell.setup)), one.task)) != one.task:
            first, second = sorted((owner, one.task))
            fix = f"name each task's folder in full: {folder_names(first)[0]} and {folder_names(second)[0]}"
            raise InputError(f"{use.judge.folder / TASKS / folder}: fits both {first!r} and {second!r}; {fix}")
    return {folder for folder, _ in owners}
