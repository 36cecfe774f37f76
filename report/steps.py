"""Hands a draw's trials out one at a time, blind, and takes their labels."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from ..formats.errors import InputError
from ..formats.scales import Choices
from ..formats.verdicts import EvidenceItem
from ..store.columns import material_key
from ..store.labels import OVERALL, Draw, Label, Labelled
from ..store.records import JudgeApplied, Judgment
from .catalog import Catalog
from .exhibits import Dossier, dossier
from .labelled import by_label_name
from .outline import Outline

_ANY_SCALE: Choices = (("0, the worst", 0), ("0.25", 0.25), ("0.5", 0.5), ("0.75", 0.75), ("1, the best", 1))


class Asked(NamedTuple):
    name: str
    description: str
    choices: Choices


class Step(NamedTuple):
    """It holds nothing of the judge's verdict, the reward or the cell."""

    task: str
    dossier: Dossier
    evidence: list[EvidenceItem]
    questions: list[Asked]


def judgment_at(catalog: Catalog, draw: Draw, step: int) -> tuple[Outline, Judgment]:
    """The verdict by the version that the draw was made for."""
    if not 0 <= step < len(draw.steps):
        raise InputError(f"step: the draw has no trial {step}")
    run, trial = draw.trial_at(step)
    for judgment in catalog[run].run.versions(draw.judge, trial):
        if judgment.fingerprint == draw.fingerprint:
            return catalog[run], judgment
    raise InputError(f"{run}: a trial of this draw has lost its verdict; the run was replaced since")


def step_at(catalog: Catalog, draw: Draw, step: int) -> Step:
    outline, judgment = judgment_at(catalog, draw, step)
    row = outline.run.trial_with_id(judgment.trial)
    questions = _questions(draw, outline.judges[draw.judge], judgment)
    return Step(row.task if row else "", dossier(outline.run, judgment), judgment.evidence, questions)


def record_step(catalog: Catalog, draw: Draw, step: int, chosen: Sequence[str | None]) -> None:
    """`chosen` holds the position of the choice made for each question."""
    outline, judgment = judgment_at(catalog, draw, step)
    labels = []
    for place, asked in enumerate(_questions(draw, outline.judges[draw.judge], judgment)):
        values = {str(position): value for position, (_, value) in enumerate(asked.choices)}
        if (value := values.get((chosen[place] if place < len(chosen) else None) or "")) is None:
            raise InputError(f"{asked.name} has no answer; go back and choose one")
        labels.append(Label(judgment.trial, asked.name, value, draw.fingerprint, material_key(judgment)))
    catalog.store.labels.add(Labelled(at=time.time(), judge=draw.judge, labels=labels, draw=draw.id, step=step))


def _questions(draw: Draw, applied: JudgeApplied, judgment: Judgment) -> list[Asked]:
    scales = {(scale.name, scale.description): scale.choices for scale in applied.scales}
    questions = [
        Asked(name, one.description, scales.get((one.name, one.description), _ANY_SCALE))
        for name, one in by_label_name(judgment.criteria).items()
        if one.models
    ]
    if draw.asks_overall:
        low, high = applied.score_range
        choices = tuple((f"{low + (high - low) * share:g}", low + (high - low) * share) for _, share in _ANY_SCALE)
        questions.append(Asked(OVERALL, "What score does it deserve as a whole? Higher is better.", choices))
    return questions
