"""Judges runs, or carries on with them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec import Struct

from ..actors.messages import Progress
from ..actors.scheduler import Policy
from ..formats.errors import HemraError, InputError, first_of
from ..gateway.keys import read_keys
from ..report.summary import RunSummary, summarise
from ..sandbox.choice import Choice, open_sandboxes
from ..store.folder import Store
from ..store.log import LogAppender
from .judges import JUDGES
from .planning import Plan, plan_runs
from .wiring import Interrupted, Wiring

MAX_CONCURRENCY = 1024


class RunOptions(NamedTuple):
    sandbox: Choice = "auto"
    concurrency: int = 32
    tasks: Path | None = None
    retry_failed: bool = False


class Observer(NamedTuple):
    """Both hold up the run, so they should be quick."""

    note: Callable[[str], None] = lambda text: None
    progress: Callable[[Progress], None] = lambda progress: None


DEFAULTS = RunOptions()
SILENT = Observer()


class RunResult(Struct):
    runs: list[RunSummary]
    judges: list[str]
    sandboxes: dict[str, str]
    stopped: str | None
    """Why the provider stopped the run."""
    interrupted: bool

    @property
    def has_evaluation_failures(self) -> bool:
        cells = [cell for run in self.runs for cell in run.cells]
        judged = (judge for cell in cells for name, judge in cell.judges.items() if name in self.judges)
        return any(cell.evaluation_failures for cell in cells) or any(judge.failed for judge in judged)


def run(
    store: Store,
    sources: Sequence[Path] = (),
    *,
    name: str | None = None,
    judges: Sequence[str] = (),
    judges_folder: Path = JUDGES,
    options: RunOptions = DEFAULTS,
    observer: Observer = SILENT,
) -> RunResult:
    """`sources` are job folders or one run file. Bad input raises `InputError` before any call is made."""
    if not 1 <= options.concurrency <= MAX_CONCURRENCY:
        raise InputError(f"--concurrency: {options.concurrency} is out of range; choose 1 to {MAX_CONCURRENCY}")
    if options.tasks and not options.tasks.is_dir():
        raise InputError(f"--tasks: {options.tasks} is not a folder; give the one that holds a folder per task")
    plans = plan_runs(store, sources, name, judges, judges_folder)
    try:
        return anyio.run(_carry_out, store, plans, options, observer, backend="trio")
    except* HemraError as group:
        raise first_of(group) from None


async def _carry_out(store: Store, plans: list[Plan], options: RunOptions, observer: Observer) -> RunResult:
    judges = {name: use.judge for plan in plans for name, use in plan.judges.items()}
    keys = read_keys(judges.values())
    for plan in plans:
        if store.holds(plan.name):
            LogAppender(store.log_path(plan.name)).close()  # Fails now if another process holds the run.
    policy = Policy(options.concurrency, options.retry_failed, options.tasks)
    async with open_sandboxes(judges.values(), options.sandbox, observer.note) as sandboxes:
        for name, judge in judges.items():
            observer.note(f"Judge {name}: a fresh {sandboxes[name].kind} sandbox for each trial.")
            if judge.planned_calls > judge.settings.max_calls:
                needs = f"needs {judge.planned_calls} calls for each trial, but max_calls is {judge.settings.max_calls}"
                observer.note(f"Judge {name} {needs}: its judgments will fail until you raise that.")
        stopped = await Wiring(store, judges, sandboxes, keys, policy).run(plans, observer.progress)
    summaries = []
    for plan in (plan for plan in plans if store.holds(plan.name)):
        with store.open(plan.name) as stored:
            summaries.append(summarise(plan.name, stored))
    interrupted = isinstance(stopped, Interrupted)
    kinds: dict[str, str] = {name: box.kind for name, box in sandboxes.items()}
    return RunResult(summaries, list(judges), kinds, None if interrupted or not stopped else str(stopped), interrupted)
