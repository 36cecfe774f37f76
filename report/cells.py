"""Cells: the trials of one dataset and one agent set-up in one run, and how to name them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from .arrays import Integers, among

UNKNOWN = "unknown"


class SetUp(NamedTuple):
    agent: str | None
    model: str | None
    settings: str


Groups = dict[tuple[str, SetUp], list[int]]
"""By dataset and set-up, the keys under which the trials are stored."""


def name_cells(run: str, groups: Groups) -> list[tuple[str, str, list[int]]]:
    """Each cell's name, dataset and keys, in order of name."""
    _adopt_broken(groups)
    labels = _labels({setup for _, setup in groups})
    return sorted(
        (f"{run}/{dataset or UNKNOWN}/{labels[setup]}", dataset, keys) for (dataset, setup), keys in groups.items()
    )


def find_namesakes(short_tasks: Integers, broken: Integers, whole: Integers) -> list[int]:
    """A trial that broke early knows only the last part of its task's name. For each, a whole trial of such a
    task, or else itself."""
    whole = whole[among(short_tasks[whole], short_tasks[broken])]
    by_name = dict(zip(short_tasks[whole].tolist(), whole.tolist(), strict=True))
    return [by_name.get(int(short_tasks[trial]), trial) for trial in broken.tolist()]


def short_names(names: Sequence[str]) -> list[str]:
    """What tells cells apart, for headings: the first parts of their names that differ."""
    parts = [name.replace("@", "/@").split("/") for name in names]
    while all(len(own) > 1 and own[0] == parts[0][0] for own in parts):
        parts = [own[1:] for own in parts]
    kept = 1
    while len({tuple(own[:kept]) for own in parts}) < len(set(names)):
        kept += 1
    parts = [own[:kept] for own in parts]
    return ["/".join(own).replace("/@", "@").lstrip("@") for own in parts]


def _adopt_broken(groups: Groups) -> None:
    """A trial that broke early does not say who made it. It still counts against the one cell that it fits."""
    by_clues = defaultdict(list)
    for dataset, setup in groups:
        if setup.agent is not None:
            # Under every choice of its facts that a broken trial could know.
            for clues in product(*({fact or "", ""} for fact in (dataset, *setup))):
                by_clues[clues].append((dataset, setup))
    for group in [(dataset, setup) for dataset, setup in groups if setup.agent is None or setup.model is None]:
        dataset, setup = group
        clues = tuple(fact or "" for fact in (dataset, *setup))
        fitting = [other for other in by_clues[clues] if other != group and other in groups]
        if len(fitting) == 1:
            groups[fitting[0]] += groups.pop(group)


def _labels(setups: set[SetUp]) -> dict[SetUp, str]:
    """The shortest names that tell a run's set-ups apart."""
    with_model = Counter((setup.agent, setup.model) for setup in setups)
    models_of = Counter(agent for agent, _ in with_model)
    labels = {}
    for setup in setups:
        label = setup.agent or UNKNOWN
        if models_of[setup.agent] > 1:
            label += f"@{setup.model or UNKNOWN}"
        if with_model[setup.agent, setup.model] > 1:
            label += f"#{setup.settings[:6]}"
        labels[setup] = label
    return labels
