"""Cells: the trials of one dataset and one agent set-up in one run, and how to name them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from ..formats.errors import InputError, suggest
from ..store.folder import Store
from ..store.run import StoredRun, TrialRow

UNKNOWN = "unknown"

K = TypeVar("K", bound=Hashable)


class Cell(NamedTuple):
    name: str
    run: str
    dataset: str
    trials: list[TrialRow]


class _SetUp(NamedTuple):
    agent: str | None
    model: str | None
    settings: str


def cells_of(name: str, run: StoredRun) -> list[Cell]:
    groups = group_by(run.trials(), lambda row: (row.dataset, _SetUp(row.agent, row.model, row.setup)))
    _adopt_broken(groups)
    labels = _labels({setup for _, setup in groups})
    cells = (
        Cell(f"{name}/{dataset or UNKNOWN}/{labels[setup]}", name, dataset, rows)
        for (dataset, setup), rows in groups.items()
    )
    return sorted(cells, key=lambda cell: cell.name)


def find_cell(store: Store, wanted: str) -> Cell:
    """A whole name, or a prefix that only one cell has. Names hold slashes, so they are never split."""
    wanted = wanted.rstrip("/")
    runs = [run for run in store.names() if f"{wanted}/".startswith(f"{run}/") or run.startswith(wanted)]
    cells = _all_cells(store, runs)
    tests: list[Callable[[Cell], bool]] = [
        lambda cell: cell.name == wanted,
        lambda cell: cell.run == wanted,
        lambda cell: cell.name.startswith((f"{wanted}/", f"{wanted}@", f"{wanted}#")),
        lambda cell: cell.name.startswith(wanted),
    ]
    for test in tests:
        if len(matches := list(filter(test, cells))) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{wanted!r} could be several cells; name one of {', '.join(c.name for c in matches)}")
    known = [cell.name for cell in cells or _all_cells(store, store.names())]
    fix = suggest(wanted, known) if known else "start a run with `hemra run JOB_DIR`, or check --store"
    raise InputError(f"{store.root}: no cell is called {wanted!r}; {fix}")


def group_by(rows: Iterable[TrialRow], key: Callable[[TrialRow], K]) -> dict[K, list[TrialRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def _all_cells(store: Store, runs: list[str]) -> list[Cell]:
    cells = []
    for name in runs:
        with store.open(name) as run:
            cells += cells_of(name, run)
    return cells


def _adopt_broken(groups: dict[tuple[str, _SetUp], list[TrialRow]]) -> None:
    """A trial that broke early does not say who made it. It still counts against the one cell that it fits."""
    for key in [key for key in groups if key[1].agent is None or key[1].model is None]:
        dataset, setup = key
        fitting = [
            other
            for other in groups
            if other != key
            and other[1].agent is not None
            and dataset in ("", other[0])
            and all(not known or known == theirs for known, theirs in zip(setup, other[1], strict=True))
        ]
        if len(fitting) == 1:
            tasks = {row.task.rpartition("/")[2]: row.task for row in groups[fitting[0]]}
            groups[fitting[0]] += (row._replace(task=tasks.get(row.task, row.task)) for row in groups.pop(key))


def _labels(setups: set[_SetUp]) -> dict[_SetUp, str]:
    """The shortest names that tell a run's set-ups apart."""
    labels = {}
    for setup in setups:
        namesakes = [other for other in setups if other.agent == setup.agent]
        label = setup.agent or UNKNOWN
        if len({other.model for other in namesakes}) > 1:
            label += f"@{setup.model or UNKNOWN}"
        if sum(other.model == setup.model for other in namesakes) > 1:
            label += f"#{setup.settings[:6]}"
        labels[setup] = label
    return labels
