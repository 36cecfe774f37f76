"""The commands `run`, `load`, `compare`, `history`, `search` and `discover`, for scripts and notebooks."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from hemra.actors.messages import Progress
from hemra.analysis.compare import compare as comparing
from hemra.analysis.compare.request import CompareOptions
from hemra.analysis.history import history as find_history
from hemra.analysis.runs.catalog import Catalog
from hemra.common import defaults
from hemra.common.errors import InputError
from hemra.common.open_files import allow_open_files
from hemra.common.text import count, money, parse_duration, terminal_text
from hemra.formats.judge.find import JUDGES
from hemra.formats.providers.tiers import choose_tier
from hemra.report import history_tables
from hemra.report.export import TrialExport, export_trials, flat_row
from hemra.report.transcript import search as searching
from hemra.sandbox.select import Choice
from hemra.store.store import Store

from .authoring.discover import discover as discovering
from .compared import Compared
from .runner import run as runs

PathLike = str | os.PathLike[str]
_Result = TypeVar("_Result", runs.RunResult, discovering.Discovery)

_REDRAW_SECONDS = 0.25
_MOST_BLANKS = 10_000_000
_BLANKS_PER_VALUE = 10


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
        tasks=_path(tasks) if tasks else None,
        retry_failed=retry_failed,
        max_calls=max_calls,
        max_cost=max_cost,
        dry_run=dry_run,
        limit=limit,
        until_decided=until_decided,
        margin=margin,
        tier=choose_tier(flex=flex, batch=batch),
        task_globs=_listed(task),
        where=_listed(where),
        metadata=_path(metadata) if metadata else None,
    )
    paths = [_path(source) for source in sources]
    judges = _listed(judge)
    allow_open_files()
    work = partial(
        runs.run, _store(store), paths, name=name, judges=judges, judges_folder=_path(judges_folder), options=options
    )
    return _run_in_thread(lambda callbacks: work(callbacks=callbacks), _ProgressDisplay(quiet))


def load(
    run: str, /, *more: str, where: str | Sequence[str] = (), store: PathLike | None = None
) -> list[dict[str, Any]]:
    """Returns a flat row for each trial of the runs. All rows have the same keys, and a missing value is None.

    If that would add millions of None values, each row lists only its own keys and returns None for the others.
    """
    rows: list[dict[str, Any]] = []
    for name in dict.fromkeys((run, *more)):
        with _store(store).open(name) as stored:
            rows += map(_row, export_trials(name, stored, _listed(where)))
    blank = dict.fromkeys(chain.from_iterable(rows))
    is_sparse = len(blank) * len(rows) > _MOST_BLANKS + _BLANKS_PER_VALUE * sum(map(len, rows))
    # Replace the rows one at a time, so that memory never holds them twice.
    for position, row in enumerate(rows):
        rows[position] = _SparseRow(row, blank) if is_sparse else blank | row
    return rows


def compare(
    a: str,
    b: str,
    /,
    *more: str,
    judge: str | None = None,
    criteria: bool = False,
    where: str | Sequence[str] = (),
    by: str | None = None,
    allow_changed_tasks: bool = False,
    fail_if_worse: bool = False,
    margin: float | None = None,
    shared_tasks: bool = False,
    store: PathLike | None = None,
) -> Compared:
    """Says which of two or more cells is better, as `hemra compare` does. Differences are b - a.

    With `fail_if_worse`, the result's `passed` says whether b passes.
    """
    options = CompareOptions(
        judge, criteria, allow_changed_tasks, fail_if_worse, shared_tasks, margin, _listed(where), by
    )
    if more:
        return Compared(comparing.rank(_store(store), (a, b, *more), options))
    return Compared(comparing.compare(_store(store), a, b, options))


def history(
    runs: str = "*", /, *, judge: str | None = None, where: str | Sequence[str] = (), store: PathLike | None = None
) -> list[dict[str, Any]]:
    """Returns a flat row for each run of each series, oldest first, as `hemra history` finds them."""
    with Catalog(_store(store)) as catalog:
        return history_tables.flat_rows(find_history(catalog, runs, judge, _listed(where)))


def search(
    text: str, /, *runs: str, where: str | Sequence[str] = (), limit: int | None = None, store: PathLike | None = None
) -> list[dict[str, Any]]:
    """Returns a flat row for each step or reasoning that holds the text, as `hemra search` finds them.

    Hits come from at most `limit` trials. It warns if some trials could not be searched.
    """
    options = searching.SearchOptions(runs, _listed(where), sys.maxsize if limit is None else limit)
    with Catalog(_store(store)) as catalog:
        result = searching.search(catalog, text, options)
    if result.without_transcript or result.unfinished_runs:
        warnings.warn(" ".join(result.notes), stacklevel=2)
    return list(map(msgspec.structs.asdict, result.hits))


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
        name, cells, question, model, base_url, key, _listed(reads), _listed(where), limit, _path(judges_folder)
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
    return _run_in_thread(partial(discovering.discover, _store(store), request, options), _ProgressDisplay(quiet))


class _SparseRow(dict[str, Any]):
    """A row that does not store missing values.

    Full rows would need too much memory if each task has its own criteria.
    """

    def __init__(self, row: dict[str, Any], blank: dict[str, None]) -> None:
        super().__init__(row)
        self._blank = blank

    def __missing__(self, column: str) -> None:
        return self._blank[column]


def _row(trial: TrialExport) -> dict[str, Any]:
    """Builds a trial's row.

    It leaves out outdated judgments and the rewards of unscored trials, so that a column's mean is correct.
    """
    trial.judges = {name: judgment for name, judgment in trial.judges.items() if judgment.current}
    if trial.status != "scored":
        trial.rewards = None
    # Intern the columns' names. Otherwise each row's own copies would take as much memory as its values.
    return {sys.intern(column): value for column, value in flat_row(trial).items()}


def _listed(values: str | Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _sandbox(sandbox: Choice) -> Choice:
    if sandbox not in get_args(Choice):
        raise InputError(f"sandbox: unknown value {sandbox!r}; use 'auto', 'local', 'docker' or 'restricted'")
    return sandbox


def _path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def _store(store: PathLike | None) -> Store:
    return Store(_path(store or os.environ.get("HEMRA_STORE") or defaults.STORE))


class _ProgressDisplay:
    """Collects updates from the run's thread, and prints them in the caller's thread so that a notebook shows them."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._notes: list[str] = []
        self._progress = Progress()
        self._line = ""
        self._waits: dict[str, str | None] = {}

    def notify(self, text: str) -> None:
        self._notes.append(text)

    def update(self, progress: Progress) -> None:
        self._progress = progress

    def set_wait(self, address: str, text: str | None) -> None:
        self._waits = self._waits | {address: text}

    def draw(self, *, is_last: bool = False) -> None:
        if self._quiet:
            return
        while self._notes:
            self._print(terminal_text(self._notes.pop(0)), ends_line=True)
        now = self._progress
        line = f"{now.done:,}/{now.total:,} done, {now.failed:,} failed, {now.skipped:,} skipped, "
        line += f"{count(now.calls, 'call')}, {money(now.cost, now.unpriced)}"
        line += "".join(f", {terminal_text(text)}" for text in self._waits.values() if text)
        if now.total and (is_last or line != self._line):
            self._print(line, ends_line=is_last)

    def _print(self, text: str, *, ends_line: bool) -> None:
        start = "\r" if self._line else ""
        print(start + text.ljust(len(self._line)), end="\n" if ends_line else "", file=sys.stderr, flush=True)
        self._line = "" if ends_line else text


def _run_in_thread(work: Callable[[runs.RunCallbacks], _Result], display: _ProgressDisplay) -> _Result:
    """Does the work in a new thread, because the caller's thread may already be running an event loop."""
    interrupt = threading.Event()
    with ThreadPoolExecutor(1, "hemra") as thread:  # Leaving this block waits until finished work is on disk.
        try:
            running = thread.submit(
                work, runs.RunCallbacks(display.notify, display.update, interrupt.is_set, waiting=display.set_wait)
            )
            while not wait([running], _REDRAW_SECONDS).done:
                display.draw()
        finally:
            interrupt.set()
    result = running.result()
    if result.stopped:
        display.notify(f"Stopped: {result.stopped}. Finished work is kept: repeat the call to continue.")
    display.draw(is_last=True)
    return result
