"""The answers that a criterion allows, so that a person can be asked what the judge was asked."""

from collections.abc import Iterable

from msgspec import Struct

from .rubric import Checks, Group, ModelJudge
from .rubric_tables import Criterion

Choices = tuple[tuple[str, float], ...]
"""Each answer's words, and the value that it earns."""

_MAX_CHOICES = 10
_STEPS = 4


class Scale(Struct, frozen=True):
    name: str
    description: str
    choices: Choices


def scales_of(rubrics: Iterable[Group]) -> list[Scale]:
    criteria = (criterion for rubric in rubrics for judge in rubric.model_judges for criterion in judge.asked)
    return list(dict.fromkeys(Scale(one.name, one.description, _choices(one)) for one in criteria))


def only_averages(node: Group | ModelJudge | Checks) -> bool:
    """Whether every step from the criteria to the score is a weighted mean."""
    if isinstance(node, Group):
        return all(rule.method == "weighted-mean" for rule in node.rules) and all(map(only_averages, node.inputs))
    is_penalized = isinstance(node, ModelJudge) and node.settings.guard == "penalize"
    return not is_penalized and (node.scoring is None or node.scoring.method == "weighted-mean")


def _choices(criterion: Criterion) -> Choices:
    low, high = criterion.scale
    if criterion.type == "binary":
        words = ["No", "Yes"]
    elif criterion.type == "rubric":
        words = list(criterion.levels)
    else:
        steps = criterion.points - 1 if criterion.type == "likert" and criterion.points <= _MAX_CHOICES else _STEPS
        words = [f"{low + (high - low) * step / steps:g}" for step in range(steps + 1)]
    values = [step / (len(words) - 1) for step in range(len(words))]
    return tuple(zip(words, reversed(values) if criterion.negate else values, strict=True))
