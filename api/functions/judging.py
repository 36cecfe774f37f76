"""`run` and `discover`, which call models."""

from collections.abc import Sequence
from functools import partial
from typing import get_args

from hemra.api.authoring.discover import discover as discovering
from hemra.api.runner import run as runs
from hemra.common import defaults
from hemra.common.errors import InputError
from hemra.common.open_files import allow_open_files
from hemra.common.text import parse_duration
from hemra.formats.judge.find import JUDGES
from hemra.formats.providers.tiers import choose_tier
from hemra.sandbox.select import Choice

from .arguments import PathLike, as_list, as_path, store_at
from .in_thread import ProgressDisplay, run_in_thread


def run(
    *sources: PathLike,
    judge: str | Sequence[str] = (),
    name: str | None = None,
    limit: int | None = None,
    task: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    metadata: PathLike | None = None,
    sandbox: Choice = "auto",
    cluster: str | None = None,
    concurrency: int = defaults.CONCURRENCY,
    tasks: PathLike | None = None,
    retry_failed: bool = False,
    max_calls: int | None = None,
    max_cost: float | None = None,
    flex: bool = False,
    batch: bool = False,
    until_decided: bool = False,
    margin: float | None = None,
    outage_wait: str = defaults.OUTAGE_WAIT,
    dry_run: bool = False,
    store: PathLike | None = None,
    judges_folder: PathLike = JUDGES,
    quiet: bool = False,
) -> runs.RunResult:
    """Judges Harbor jobs, transcripts or a run file, as `hemra run` does. Repeating the call resumes the run.

    Bad input raises `InputError`. An interrupt keeps what was finished, and raises `KeyboardInterrupt`.
    """
    options = runs.RunOptions(
        sandbox=_sandbox(sandbox),
        cluster=cluster,
        outage_wait=parse_duration("outage_wait", outage_wait),
        concurrency=concurrency,
        tasks=as_path(tasks) if tasks else None,
        retry_failed=retry_failed,
        max_calls=max_calls,
        max_cost=max_cost,
        dry_run=dry_run,
        limit=limit,
        until_decided=until_decided,
        margin=margin,
        tier=choose_tier(flex=flex, batch=batch),
        task_globs=as_list(task),
        where=as_list(where),
        metadata=as_path(metadata) if metadata else None,
    )
    paths = [as_path(source) for source in sources]
    judges = as_list(judge)
    allow_open_files()
    work = partial(
        runs.run,
        store_at(store),
        paths,
        name=name,
        judges=judges,
        judges_folder=as_path(judges_folder),
        options=options,
    )
    return run_in_thread(lambda callbacks: work(callbacks=callbacks), ProgressDisplay(quiet))


def discover(
    name: str,
    /,
    *cells: str,
    question: str,
    model: str,
    base_url: str | None = None,
    key: str | None = None,
    reads: str | Sequence[str] = "trajectory",
    where: str | Sequence[str] = (),
    limit: int = discovering.DEFAULT_SAMPLE,
    sandbox: Choice = "auto",
    concurrency: int = defaults.CONCURRENCY,
    retry_failed: bool = False,
    max_calls: int | None = None,
    max_cost: float | None = None,
    flex: bool = False,
    batch: bool = False,
    outage_wait: str = defaults.OUTAGE_WAIT,
    dry_run: bool = False,
    store: PathLike | None = None,
    judges_folder: PathLike = JUDGES,
    quiet: bool = False,
) -> discovering.Discovery:
    """Writes a judge of the behaviours in a sample of trials, as `hemra judge discover` does.

    Repeating the call resumes it. The result's `folder` is None if no judge was written.
    """
    request = discovering.DiscoveryRequest(
        name, cells, question, model, base_url, key, as_list(reads), as_list(where), limit, as_path(judges_folder)
    )
    options = runs.RunOptions(
        _sandbox(sandbox),
        concurrency,
        retry_failed=retry_failed,
        max_calls=max_calls,
        max_cost=max_cost,
        dry_run=dry_run,
        tier=choose_tier(flex=flex, batch=batch),
        outage_wait=parse_duration("outage_wait", outage_wait),
    )
    allow_open_files()
    return run_in_thread(partial(discovering.discover, store_at(store), request, options), ProgressDisplay(quiet))


def _sandbox(sandbox: Choice) -> Choice:
    if sandbox not in get_args(Choice):
        raise InputError(f"sandbox: unknown value {sandbox!r}; use 'auto', 'local', 'docker' or 'restricted'")
    return sandbox
