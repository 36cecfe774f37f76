"""Draws a random sample of tasks to label, and hands its trials out one at a time, blind."""

import random
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..formats.errors import InputError
from ..formats.scales import Choices
from ..formats.verdicts import CriterionResult, EvidenceItem
from ..store.columns import key
from ..store.labels import OVERALL, Draw, Label, LabelEvent, Labelled
from ..store.records import JudgeApplied, Judgment
from .comparison import Question, pair
from .conclusions import why_nothing_pairs
from .labelled import by_label_name
from .pairing import Pairing
from .scores import Flags
from .table import RunTable
from .tables import Tables
from .trial_page import images_shown_to_judge, shown_to_judge

MIN_TASKS = 20
MAX_TASKS = 200

_ANY_SCALE: Choices = (("0, the worst", 0), ("0.25", 0.25), ("0.5", 0.5), ("0.75", 0.75), ("1, the best", 1))


class Asked(NamedTuple):
    name: str
    description: str
    choices: Choices


class Step(NamedTuple):
    """It holds nothing of the judge's verdict, the reward or the cell."""

    number: int
    task: str
    passages: list[str]
    images: list[str]
    evidence: list[EvidenceItem]
    questions: list[Asked]
    given: dict[str, float]


def find_draw(events: Sequence[LabelEvent], pairing: Pairing, judge: str, changed: bool) -> Draw | None:
    """A comparison has one draw for each version of its judge, so nobody can draw until they like the result.
    It ends only if its trials are replaced, or if more tasks arrive while it has no label or is too small to use."""
    wanted = (sorted(side.cell.name for side in pairing.sides), judge, _version(pairing, judge), changed)
    draws = (event for event in reversed(events) if isinstance(event, Draw))
    draw = next((d for d in draws if (sorted(d.cells), d.judge, d.fingerprint, d.allow_changed_tasks) == wanted), None)
    if draw is None:
        return None
    trials = [key(trial) for task in draw.tasks for trial in task]
    if not np.isin(trials, pairing.fact("id")[_usable(pairing, judge)]).all():
        return None
    is_committed = len(draw.population) >= MIN_TASKS and answers(events, draw)
    return draw if is_committed or drawable(events, pairing, judge).sum() <= len(draw.population) else None


def drawable(events: Iterable[LabelEvent], pairing: Pairing, judge: str) -> Flags:
    """The tasks with a verdict in every cell, and no label that the judge could have been tuned on."""
    version = _version(pairing, judge)
    labels = (label for e in events if isinstance(e, Labelled) and e.judge == judge for label in e.labels)
    tuned_on = np.isin(pairing.fact("id"), [key(label.trial) for label in labels if label.fingerprint != version])
    is_judged = pairing.per_task(_usable(pairing, judge)).min(axis=0) > 0
    return np.asarray(is_judged & ~pairing.per_task(tuned_on).any(axis=0))


def draw_with_id(events: Iterable[LabelEvent], draw_id: str) -> Draw:
    for event in events:
        if isinstance(event, Draw) and event.id == draw_id:
            return event
    raise InputError(f"no draw has the id {draw_id!r}; start one from a comparison by a HEMRA judge")


def answers(events: Iterable[LabelEvent], draw: Draw) -> dict[int, dict[str, float]]:
    """For each step that has been labelled, its values by criterion."""
    own = (event for event in events if isinstance(event, Labelled) and event.draw == draw.id)
    return {event.step: {label.criterion: label.value for label in event.labels} for event in own}


def first_open_step(draw: Draw, given: Mapping[int, object]) -> int:
    return next((step for step in range(len(draw.steps)) if step not in given), len(draw.steps))


def start_draw(tables: Tables, cells: Sequence[str], judge: str, changed: bool = False) -> Draw:
    """Makes and logs the comparison's draw, unless it has one. A single cell will do, for calibration alone."""
    pairing, _ = pair(tables, cells, Question(judge, allow_changed_tasks=changed))
    if not pairing.kept.any():
        raise InputError(why_nothing_pairs(pairing.unpaired, False))
    names, events = [side.cell.name for side in pairing.sides], tables.store.labels.read()
    if existing := find_draw(events, pairing, judge, changed):
        return existing
    usable, eligible = _usable(pairing, judge), drawable(events, pairing, judge)
    if not eligible.any():
        raise InputError("no task is left to draw: each lacks a verdict, or was labelled before the judge was edited")
    draw_id = secrets.token_hex(8)
    chance = random.Random(draw_id)
    chosen = chance.sample(np.flatnonzero(eligible).tolist(), min(MAX_TASKS, int(eligible.sum())))
    sides = range(len(names))
    trials = [[chance.choice(_attempts(pairing, usable, task, side)) for side in sides] for task in chosen]
    judgments = (
        pairing.sides[s].table.judgment(int(pairing.position[t]), judge) for own in trials for s, t in enumerate(own)
    )
    applied = pairing.sides[0].table.judges[judge]
    draw = Draw(
        id=draw_id,
        at=time.time(),
        judge=judge,
        fingerprint=applied.fingerprint,
        cells=names,
        runs=[side.cell.run for side in pairing.sides],
        allow_changed_tasks=changed,
        population=np.unique(pairing.task_key[eligible[pairing.task]]).tolist(),
        tasks=[[pairing.trial(trial).id for trial in own] for own in trials],
        steps=[(task, side) for task in range(len(chosen)) for side in chance.sample(sides, len(names))],
        asks_overall=any(_needs_overall(judgment, applied) for judgment in judgments if judgment),
    )
    tables.store.labels.add(draw)
    return draw


def drawn(tables: Tables, draw: Draw, task: int, side: int) -> tuple[RunTable, Judgment]:
    """The verdict by the version that the draw was made for."""
    table = tables[draw.runs[side]]
    for judgment in table.run.versions(draw.judge, draw.tasks[task][side]):
        if judgment.fingerprint == draw.fingerprint:
            return table, judgment
    raise InputError(f"{table.name}: a trial of this draw has lost its verdict; the run was replaced since")


def step_at(tables: Tables, draw: Draw, number: int, given: dict[str, float]) -> Step:
    table, judgment = drawn(tables, draw, *draw.steps[number])
    applied = table.judges[draw.judge]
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
    row = table.run.trial_with_id(judgment.trial)
    shown = (shown_to_judge(table, judgment), images_shown_to_judge(table, judgment))
    return Step(number, row.task if row else "", *shown, judgment.evidence, questions, given)


def record_step(tables: Tables, draw: Draw, number: int, chosen: Sequence[str | None]) -> None:
    """`chosen` holds the position of the choice made for each question."""
    if not 0 <= number < len(draw.steps):
        raise InputError(f"step: the draw has no trial {number}")
    task, side = draw.steps[number]
    labels = []
    for place, asked in enumerate(step_at(tables, draw, number, {}).questions):
        values = {str(position): value for position, (_, value) in enumerate(asked.choices)}
        if (value := values.get((chosen[place] if place < len(chosen) else None) or "")) is None:
            raise InputError(f"{asked.name} has no answer; go back and choose one")
        labels.append(Label(draw.tasks[task][side], asked.name, value, draw.fingerprint))
    tables.store.labels.add(Labelled(at=time.time(), judge=draw.judge, labels=labels, draw=draw.id, step=number))


def weighted_mean(criteria: Mapping[str, CriterionResult], labels: Mapping[str, float]) -> float | None:
    """With each label in place of the judge's value. Checks by code keep their own."""
    weights = sum(one.weight for one in criteria.values())
    total = sum(one.weight * labels.get(name, one.value or 0.0) for name, one in criteria.items())
    return total / weights if weights else None


def _needs_overall(judgment: Judgment, applied: JudgeApplied) -> bool:
    if judgment.score is None:
        return False
    # Another rule can match the mean by chance. And where only code judged, no criterion is asked about.
    if not applied.only_averages or not any(one.models for one in judgment.criteria):
        return True
    mean = weighted_mean(by_label_name(judgment.criteria), {})
    return mean is None or abs(mean - judgment.score) >= 1e-3


def _version(pairing: Pairing, judge: str) -> str:
    return pairing.sides[0].table.judges[judge].fingerprint


def _usable(pairing: Pairing, judge: str) -> Flags:
    return np.asarray(pairing.kept & pairing.join([side.table.scores(judge).is_scored for side in pairing.sides]))


def _attempts(pairing: Pairing, usable: Flags, task: int, side: int) -> list[int]:
    return np.flatnonzero(usable & (pairing.task == task) & (pairing.side == side)).tolist()
