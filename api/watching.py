"""What a daemon watches, and what it does with the trials that it sees."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..actors.backlog import Wish
from ..actors.watch_list import Root, Sighting
from ..formats.errors import InputError
from ..formats.run_file import read_run_file
from ..formats.trial_folder import printable
from ..store.folder import Store
from .judges import JUDGES, find_judge
from .planning import Use, check_name_is_free, named_uses


class Watch:
    def __init__(self, store: Store, roots: list[Root], uses: dict[str, Use]) -> None:
        self.roots = roots
        self.paths = [printable(os.path.abspath(root.path)) for root in roots]
        self.judges = [use.judge for use in uses.values()]
        self._store = store
        self._asked = tuple((name, tuple(use.datasets) if use.datasets else None) for name, use in uses.items())
        self._wishes: dict[str, Wish] = {}

    def wish_for(self, sighting: Sighting) -> Wish:
        """Raises `InputError` if another job has the run's name."""
        known = self._wishes.get(sighting.run)
        if known and known.job == sighting.job:
            return known
        if printable(sighting.trial) != sighting.trial:
            raise InputError(f"{printable(sighting.job)}: its path is not UTF-8; rename it")
        if not sighting.is_named:
            check_name_is_free(self._store, sighting.run, sighting.job, [known.job] if known else [])
        wish = self._wishes[sighting.run] = Wish(sighting.job, self._asked)
        return wish


def plan_watch(store: Store, run_file: Path | None, folders: Sequence[Path], judges: Sequence[str]) -> Watch:
    places = [JUDGES, *([run_file.parent / "judges"] if run_file else [])]
    uses = named_uses(judges, places)
    roots = [Root(str(folder), None) for folder in folders]
    if run_file:
        file = read_run_file(run_file)
        if not file.jobs:
            raise InputError(f"{run_file}: jobs: missing; the daemon runs no tasks, so list the folders to watch")
        roots += (Root(str(run_file.parent / os.path.expanduser(job)), file.name or run_file.stem) for job in file.jobs)
        for number, use in enumerate(file.judge, 1):
            judge = find_judge(use.name, places, f"{run_file}: judge #{number}.name: ")
            uses.setdefault(judge.name, Use(judge, use.datasets))
    for root in roots:
        if not os.path.isdir(root.path):
            where = "--watch" if root.run is None else f"{run_file}: jobs"
            raise InputError(f"{where}: {root.path} is not a folder; make it first, even if it stays empty for now")
    return Watch(store, roots, uses)
