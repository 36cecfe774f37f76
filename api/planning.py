"""Turns a command's folders, run files and judge names into runs, and checks all that can be checked
before a sandbox starts."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..actors.trial_reading import NO_DATASET
from ..formats.errors import InputError, suggest
from ..formats.harbor import TrialResult
from ..formats.jobs import Job, find_jobs
from ..formats.jsonfile import Unreadable
from ..formats.judge import Judge
from ..formats.run_file import read_run_file
from ..formats.secrets import Redactor
from ..formats.trial_folder import TrialFolder
from ..store.folder import Store
from .judges import find_judge


class Use(NamedTuple):
    judge: Judge
    datasets: list[str] | None = None


class Plan(NamedTuple):
    name: str
    jobs: list[Job]
    judges: dict[str, Use]

    @property
    def folders(self) -> list[str]:
        return list(dict.fromkeys(trial for job in self.jobs for trial in job.trials))


def plan_runs(
    store: Store, sources: Sequence[Path], name: str | None, judges: Sequence[str], judges_folder: Path
) -> list[Plan]:
    files = [source for source in sources if source.suffix.lower() == ".toml" and not source.is_dir()]
    if files and len(sources) > 1:
        raise InputError(f"{files[0]}: a run file stands alone; list the other folders under its `jobs`")
    folders = [judges_folder, *(file.parent / "judges" for file in files)]
    uses = {judge: Use(find_judge(judge, folders)) for judge in judges}
    if files:
        return [_from_file(store, files[0], name, uses, folders)]
    if not sources:
        if name is None:
            raise InputError("nothing to run; give a job's folder, a run file, or --name with a stored run")
        with store.open(name) as run:
            return [Plan(name, [job for folder in run.jobs() for job in _still_there(folder)], uses)]
    jobs = [job for source in sources for job in find_jobs(source)]
    if name is not None:
        return [Plan(name, jobs, uses)]
    plans: dict[str, Plan] = {}
    for job in jobs:
        plan = plans.setdefault(job.name, Plan(job.name, [], uses))
        _check_name_is_free(store, job, plan)
        plan.jobs.append(job)
    return list(plans.values())


def _still_there(folder: str) -> list[Job]:
    try:
        return find_jobs(Path(folder))
    except InputError:
        return []


def _check_name_is_free(store: Store, job: Job, plan: Plan) -> None:
    """Two jobs that only share a folder name must not become one run unasked. A job that moved may."""
    holders = [other.folder for other in plan.jobs]
    if not holders and store.holds(job.name):
        with store.open(job.name) as run:
            holders = run.jobs()
    if job.folder not in holders and (other := next(filter(os.path.isdir, holders), None)):
        fix = "give this one its own with --name, or add it to that run with the same --name"
        raise InputError(f"{job.folder}: the run name {job.name!r} is taken by {other}; {fix}")


def _from_file(store: Store, path: Path, name: str | None, uses: dict[str, Use], folders: list[Path]) -> Plan:
    file = read_run_file(path)
    try:
        jobs = [job for folder in file.jobs for job in find_jobs(path.parent / os.path.expanduser(folder))]
    except InputError as error:
        raise InputError(f"{path}: jobs: {error}") from None
    plan = Plan(name or file.name or path.stem, jobs, dict(uses))
    for number, use in enumerate(file.judge, 1):
        where = f"{path}: judge #{number}"
        _check_datasets(plan, use.datasets or [], where)
        plan.judges.setdefault(use.name, Use(find_judge(use.name, folders, f"{where}.name: "), use.datasets))
    return plan


def _check_datasets(plan: Plan, wanted: list[str], where: str) -> None:
    found: set[str] = set()
    for folder in plan.folders:
        if found.issuperset(wanted):
            return
        try:
            found.add(TrialFolder(folder, Redactor()).read_json("result.json", TrialResult).source or NO_DATASET)
        except Unreadable:
            continue
    for dataset in wanted:
        if dataset not in found:
            raise InputError(f"{where}.datasets: the run has no dataset {dataset!r}; {suggest(dataset, found)}")
