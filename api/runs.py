"""Judges runs, or carries on with them."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec import Struct

from ..actors.launch import forget_passing_failures
from ..actors.messages import Progress
from ..actors.rehearsal import Forecast, Rehearsal, prompts_only
from ..actors.scheduler import Policy
from ..actors.works import Parts, Writer
from ..formats.errors import InputError, ungrouped
from ..formats.judge import Judge
from ..formats.price_file import read_prices
from ..formats.scratch import Scratch
from ..gateway.actor import gateway
from ..gateway.caps import Caps, check_caps
from ..gateway.keys import keys_at_hand, known_keys, read_keys
from ..gateway.prices import Prices
from ..report.summary import RunSummary, summarise
from ..sandbox.choice import Choice, open_sandboxes
from ..sandbox.interface import Note, Sandboxes
from ..store.folder import Store
from ..store.journal import Outbox
from ..store.log import LogAppender
from ..store.run import StoredRun
from .census import Census
from .defaults import CONCURRENCY
from .driving import drive
from .judges import JUDGES
from .material import check_material
from .planning import Plan, launched_job, plan_runs
from .sampling import Sampling
from .tasks import Tasks
from .wiring import open_log

MAX_CONCURRENCY = 1024


class RunOptions(NamedTuple):
    sandbox: Choice = "auto"
    concurrency: int = CONCURRENCY
    tasks: Path | None = None
    retry_failed: bool = False
    max_calls: int | None = None
    max_cost: float | None = None
    dry_run: bool = False
    limit: int | None = None
    """Judge at most this many trials of each cell."""
    task_globs: Sequence[str] = ()
    show_prompt: bool = False
    """A dry run of one trial, judged already or not, which keeps the requests."""
    names_unused_material: bool = True
    cluster: str | None = None
    """The address of the Ray cluster on which sandboxes start."""

    @property
    def is_rehearsal(self) -> bool:
        return self.dry_run or self.show_prompt

    @property
    def policy(self) -> Policy:
        return Policy(self.concurrency, self.retry_failed, self.tasks, afresh=self.show_prompt)


class Observer(NamedTuple):
    """These hold up the run, so they should be quick."""

    note: Callable[[str], None] = lambda text: None
    progress: Callable[[Progress], None] = lambda progress: None
    is_interrupted: Callable[[], bool] | None = None
    """For a run outside the main thread, which no signal reaches."""


DEFAULTS = RunOptions()
SILENT = Observer()
NO_TASKS = Tasks()


class RunResult(Struct):
    runs: list[RunSummary]
    judges: list[str]
    sandboxes: dict[str, str]
    stopped: str | None
    """Why the provider, a cap or Harbor stopped the run."""
    interrupted: bool
    forecasts: dict[str, Forecast] | None = None
    """A dry run has these in place of `runs`."""
    left_out: list[str] = []
    """A message for each line or file of transcripts that could not be used."""

    @property
    def has_evaluation_failures(self) -> bool:
        if self.left_out:
            return True
        cells = [cell for run in self.runs for cell in run.cells]
        judged = (judge for cell in cells for name, judge in cell.judges.items() if name in self.judges)
        is_all_errored = bool(cells) and all(cell.errored == cell.trials for cell in cells)
        return is_all_errored or any(cell.evaluation_failures for cell in cells) or any(one.failed for one in judged)


def run(
    store: Store,
    sources: Sequence[Path] = (),
    *,
    tasks: Tasks = NO_TASKS,
    name: str | None = None,
    judges: Sequence[str] = (),
    judges_folder: Path = JUDGES,
    options: RunOptions = DEFAULTS,
    observer: Observer = SILENT,
) -> RunResult:
    """`sources` are job folders, transcripts or one run file, or `tasks` takes their place. Bad input raises
    `InputError` before any call is made."""
    check_concurrency(options.concurrency)
    if options.tasks and not (os.path.isdir(options.tasks) and os.access(options.tasks, os.X_OK)):
        raise InputError(f"--tasks: {options.tasks} is no readable folder; give the one with a folder for each task")
    if options.limit is not None and options.limit < 1:
        raise InputError(f"--limit: {options.limit} would judge nothing; give 1 or more")
    with Scratch() as scratch:
        plans = plan_runs(store, scratch, sources, tasks, name, judges, judges_folder)
        is_named = name is not None or sources[0].suffix.lower() == ".toml"
        return _import_and_run(store, plans, is_named, options, observer)


def _import_and_run(
    store: Store, plans: list[Plan], is_named: bool, options: RunOptions, observer: Observer
) -> RunResult:
    if not any(job.is_transcripts for plan in plans for job in plan.jobs):
        return _run_plans(store, plans, options, observer)
    from .importing import Importer

    with tempfile.TemporaryDirectory(prefix="hemra-") as folder:
        target = Store(Path(folder)) if options.is_rehearsal else store
        importer = Importer(store, target, observer.note, observer.is_interrupted)
        result = _run_plans(store, [importer.fill(plan, is_named=is_named) for plan in plans], options, observer)
    result.left_out = importer.problems
    return result


def _run_plans(store: Store, plans: list[Plan], options: RunOptions, observer: Observer) -> RunResult:
    used = {name: use.judge for plan in plans for name, use in plan.judges.items()}
    plans = _narrowed(store, plans, used, options, observer.note)
    act = _rehearse if options.is_rehearsal else _perform
    with ungrouped():
        return anyio.run(act, store, plans, used, options, observer, backend="trio")


def _narrowed(store: Store, plans: list[Plan], judges: dict[str, Judge], options: RunOptions, note: Note) -> list[Plan]:
    """To the trials that the options ask for."""
    census, launch = Census(plans[0].scratch), plans[0].launch
    is_sampled = options.show_prompt or options.limit is not None or options.task_globs
    if is_sampled and launch and not options.is_rehearsal:
        return [Sampling(census, options.limit, options.task_globs, note).of_launch(plans[0], launch)]
    # The tasks that are still to be run have no trials yet.
    checks_material = options.names_unused_material and not launch and any(judge.by_task for judge in judges.values())
    if is_sampled or checks_material:
        redactor = known_keys(keys_at_hand(judges.values()))
        plans = [census.count(store, plan, redactor) for plan in plans]
    if checks_material:
        check_material(census, judges.values(), note)
    if options.show_prompt:
        plans = Sampling(census, 1, options.task_globs, SILENT.note).of_finished(plans)
        return [replace(plan, only=[min(plan.only)]) for plan in plans if plan.only][:1] or plans
    return Sampling(census, options.limit, options.task_globs, note).of_finished(plans) if is_sampled else plans


def check_concurrency(concurrency: int) -> None:
    if not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InputError(f"--concurrency: {concurrency} is out of range; choose 1 to {MAX_CONCURRENCY}")


async def _perform(
    store: Store, plans: list[Plan], judges: dict[str, Judge], options: RunOptions, observer: Observer
) -> RunResult:
    launch = plans[0].launch
    keys = read_keys(judges.values())
    redactor = known_keys(keys | (launch.secrets if launch else {}))
    caps, prices = Caps(options.max_calls, options.max_cost), Prices(read_prices())
    check_caps(caps, (route for judge in judges.values() for route in judge.routes), prices)
    for plan in plans:
        if store.holds(plan.name):
            LogAppender(store.log_path(plan.name)).close()  # Fails now if another process holds the run.

    if launch and options.retry_failed and (forgotten := forget_passing_failures(launch.job)):
        observer.note(f"Running {forgotten:,} trial(s) again, which errored or whose verifier had no model or fence.")
        plans = [replace(plans[0], jobs=[launched_job(launch.job, plans[0].scratch)])]
    async with AsyncExitStack() as stack:
        opening = open_sandboxes(judges.values(), options.sandbox, observer.note, options.cluster)
        sandboxes = await stack.enter_async_context(opening)
        _announce(judges, sandboxes, observer)
        source = None
        if launch:
            from .launching import open_launcher

            source = await stack.enter_async_context(open_launcher(launch, len(judges), redactor, observer.note))
            keys |= launch.secrets
        serve = partial(gateway, keys=keys, redactor=redactor, caps=caps, prices=prices)
        parts = Parts(judges, sandboxes, redactor, serve, partial(open_log, store))
        ending = await drive(
            parts, options.policy, plans, observer.progress, observer.note, source, observer.is_interrupted
        )
    summaries = []
    for plan in (plan for plan in plans if store.holds(plan.name)):
        with store.open(plan.name) as stored:
            summaries.append(summarise(plan.name, stored))
    return RunResult(summaries, list(judges), _kinds(sandboxes), *ending)


async def _rehearse(
    store: Store, plans: list[Plan], judges: dict[str, Judge], options: RunOptions, observer: Observer
) -> RunResult:
    """Needs no key, and leaves the store as it was."""
    if plans[0].launch:
        observer.note("The tasks pass their checks. A dry run starts no agent, so only finished trials are counted.")
    rehearsal = Rehearsal(judges, Prices(read_prices()), options.show_prompt)
    redactor = known_keys(keys_at_hand(judges.values()))
    with tempfile.TemporaryDirectory(prefix="hemra-") as folder:
        scratch = Store(Path(folder))
        LogAppender(scratch.log_path("empty")).close()

        def read_only(name: str, progress: Outbox[Progress]) -> tuple[StoredRun, Writer]:
            return store.open(name) if store.holds(name) else scratch.open("empty"), rehearsal.log_writer

        async with open_sandboxes(judges.values(), options.sandbox, observer.note, options.cluster) as sandboxes:
            _announce(judges, sandboxes, observer)
            parts = Parts(judges, sandboxes, redactor, rehearsal.gateway, read_only, prompts_only)
            ending = await drive(
                parts, options.policy, plans, SILENT.progress, observer.note, None, observer.is_interrupted
            )
    return RunResult([], list(judges), _kinds(sandboxes), *ending, rehearsal.forecasts)


def _announce(judges: Mapping[str, Judge], sandboxes: Mapping[str, Sandboxes], observer: Observer) -> None:
    for name, judge in judges.items():
        observer.note(f"Judge {name}: a fresh {sandboxes[name].kind} sandbox for each trial.")
        if (planned := max(edition.planned_calls for edition in judge.editions)) > judge.settings.max_calls:
            needs = f"needs {planned} calls for each trial, but max_calls is {judge.settings.max_calls}"
            observer.note(f"Judge {name} {needs}: its judgments will fail until you raise that.")


def _kinds(sandboxes: Mapping[str, Sandboxes]) -> dict[str, str]:
    return {name: each.kind for name, each in sandboxes.items()}
