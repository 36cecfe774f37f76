"""Checks that a rubric's `[[reward]]` tables fit the inputs that they aggregate."""

from collections import Counter
from pathlib import Path

from .errors import InputError, suggest
from .rubric import Group
from .rubric_tables import RewardRule


def check_rules(folder: Path, group: Group) -> None:
    """Call this once it is known which Python files hold criteria."""
    if not group.file and not group.inputs:
        raise InputError(f"{folder}: holds no criteria; add a rubric.toml with a [[criterion]] table")
    names = Counter(node.name for node in group.inputs)
    for name, count in names.items():
        if count > 1:
            raise InputError(f"{folder / group.file}: two inputs are called {name!r}; rename one")
    try:
        _check_names(group)
        for rule in group.rules or [RewardRule()]:
            for name in rule.weights.keys() - names.keys():
                raise ValueError(f"reward.weights: unknown input {name!r}; {suggest(name, names)}")
            rule.check_weights(group.weights(rule))
    except ValueError as error:
        raise InputError(f"{folder / group.file / ('reward.toml' if group.rules else '')}: {error}") from None
    for node in group.inputs:
        if isinstance(node, Group):
            check_rules(folder, node)


def _check_names(group: Group) -> None:
    if not group.inputs:
        raise ValueError("reward: the folder has nothing to aggregate; add criteria or remove the table")
    if group.file:
        if len(group.rules) > 1 or any(rule.name is not None for rule in group.rules):
            raise ValueError("reward: a nested folder gives one score; keep one table, without `name`")
        return
    taken = {node.name for node in group.inputs} if group.has_dimensions else set()
    for rule in group.rules:
        if not rule.name:
            raise ValueError('reward.name: missing; add one, such as name = "reward"')
        if rule.name in taken:
            raise ValueError(f"reward.name: {rule.name!r} is already a dimension or a reward; choose another")
        taken.add(rule.name)
