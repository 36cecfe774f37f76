"""A run at a glance. Every mean stands beside how many trials it left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import TypeVar

from msgspec import Struct

from ..formats.verdicts import Scored
from ..store.records import JudgeApplied
from ..store.run import JudgmentRow, StoredRun, TrialRow
from .cells import Cell, cells_of

R = TypeVar("R", bound=TrialRow | JudgmentRow)


class Trouble(Struct):
    """Trials or judgments that have no number, for one cause."""

    status: str
    cause: str
    count: int
    example_trial: str
    example: str


class JudgeSummary(Struct):
    fingerprint: str
    mean: float | None
    dimensions: dict[str, float]
    """Each dimension's mean, where the rubric gives no overall score."""
    total: int
    scored: int
    failed: int
    skipped: int
    pending: int
    troubles: list[Trouble]


class CellSummary(Struct):
    cell: str
    dataset: str
    first_trial: str
    tasks: int
    trials: int
    scored: int
    evaluation_failures: int
    errored: int
    mean_reward: float | None
    reward_dimensions: dict[str, float]
    troubles: list[Trouble]
    judges: dict[str, JudgeSummary]


class RunSummary(Struct):
    run: str
    cells: list[CellSummary]
    calls: int
    cost: float | None
    """None if no call's cost is known."""
    unpriced_calls: int


def summarise(name: str, run: StoredRun) -> RunSummary:
    judged = [(judge, run.judgments(judge)) for judge in run.judges().values()]
    cells = [_cell(run, cell, judged) for cell in cells_of(name, run)]
    spend = run.spend()
    return RunSummary(name, cells, spend.calls, spend.known_cost, spend.unpriced)


def mean_over_tasks(scores: Iterable[tuple[str, float | None]]) -> float | None:
    """Attempts are averaged first, so that a task counts once however often it was tried."""
    by_task = defaultdict(list)
    for task, score in scores:
        if score is not None:
            by_task[task].append(score)
    return fmean(map(fmean, by_task.values())) if by_task else None


def _cell(run: StoredRun, cell: Cell, judged: list[tuple[JudgeApplied, dict[str, JudgmentRow]]]) -> CellSummary:
    statuses = Counter(row.status for row in cell.trials)
    scored = [row for row in cell.trials if row.status == "scored"]
    troubles = [
        Trouble(row.status, row.cause or "", count, trial.name, run.trial(trial).detail or "")
        for count, trial, row in _by_cause([(row, row) for row in cell.trials])
    ]
    return CellSummary(
        cell=cell.name,
        dataset=cell.dataset,
        first_trial=cell.trials[0].name,
        tasks=len({row.task for row in cell.trials}),
        trials=len(cell.trials),
        scored=statuses["scored"],
        evaluation_failures=statuses["evaluation_failure"],
        errored=statuses["errored"],
        mean_reward=mean_over_tasks((row.task, row.reward) for row in scored),
        reward_dimensions=_dimensions([(row.task, run.trial(row).rewards) for row in scored if row.reward is None]),
        troubles=troubles,
        judges={judge.name: _judge(run, cell, judge, rows) for judge, rows in judged if judge.covers(cell.dataset)},
    )


def _judge(run: StoredRun, cell: Cell, judge: JudgeApplied, judgments: dict[str, JudgmentRow]) -> JudgeSummary:
    made = [(trial, judgments[trial.id]) for trial in cell.trials if trial.id in judgments]
    statuses = Counter(row.status for _, row in made)
    troubles = [
        Trouble(row.status, outcome.cause, count, trial.name, outcome.detail)
        for count, trial, row in _by_cause(made)
        if not isinstance(outcome := run.judgment(row).outcome, Scored)
    ]
    without_overall = [
        (trial.task, outcome.rewards)
        for trial, row in made
        if row.status == "scored" and row.score is None and isinstance(outcome := run.judgment(row).outcome, Scored)
    ]
    return JudgeSummary(
        fingerprint=judge.fingerprint,
        mean=mean_over_tasks((trial.task, row.score) for trial, row in made),
        dimensions=_dimensions(without_overall),
        total=len(cell.trials),
        scored=statuses["scored"],
        failed=statuses["failed"],
        skipped=statuses["skipped"],
        pending=len(cell.trials) - len(made),
        troubles=troubles,
    )


def _by_cause(rows: list[tuple[TrialRow, R]]) -> list[tuple[int, TrialRow, R]]:
    """For each cause, most frequent first: how often, and its first instance."""
    counts = Counter((row.status, row.cause) for _, row in rows if row.cause)
    first = {(row.status, row.cause): (trial, row) for trial, row in reversed(rows) if row.cause}
    return [(count, *first[cause]) for cause, count in counts.most_common()]


def _dimensions(rewards: list[tuple[str, dict[str, float]]]) -> dict[str, float]:
    names = dict.fromkeys(name for _, named in rewards for name in named)
    means = {name: mean_over_tasks((task, named.get(name)) for task, named in rewards) for name in names}
    return {name: mean for name, mean in means.items() if mean is not None}
