"""The dashboard's pages for labelling and calibration, and the two forms that write."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ..store.labels import Draw
from .addresses import url
from .calibration import calibrate, newest_version
from .catalog import Catalog
from .draws import MIN_TASKS, answers, can_grow, draw_with_id, first_open_step, start_draw
from .labelled import judged_runs
from .questions import Question, pair
from .steps import record_step, step_at


class JudgeQuery(Struct):
    name: str


class LabelQuery(Struct):
    draw: str
    step: Annotated[int, Meta(ge=0)] | None = None


class _DrawForm(Struct):
    judge: str
    a: str
    b: str | None = None
    changed: bool = False


def judge_page(catalog: Catalog, query: JudgeQuery) -> Mapping[str, Any]:
    runs = judged_runs(catalog, query.name)
    version = newest_version(runs, query.name)
    current = [outline for outline in runs if outline.judges[query.name].fingerprint == version]
    judge = current[0].judges[query.name]
    return {
        "judge": judge,
        "calibration": calibrate(runs, catalog.store.labels.read(), query.name, version),
        "cells": [cell.name for outline in current for cell in outline.cells if judge.covers(cell.dataset)],
    }


def label_page(catalog: Catalog, query: LabelQuery) -> Mapping[str, Any]:
    events = catalog.store.labels.read()
    draw = draw_with_id(events, query.draw)
    given = answers(events, draw)
    done = first_open_step(draw, given)
    number = done if query.step is None else min(query.step, done)
    step = step_at(catalog, draw, number) if number < len(draw.steps) else None
    cells, question = _cells(catalog, draw), Question(draw.judge, allow_changed_tasks=draw.allow_changed_tasks)
    return {
        "draw": draw,
        "cells": cells,
        "step": step,
        "number": number,
        "given": given.get(number, {}),
        "tasks_done": done // len(cells),
        "least": MIN_TASKS,
        "has_more": step is None and can_grow(events, pair(catalog, cells, question), draw),
    }


def _cells(catalog: Catalog, draw: Draw) -> list[str]:
    """As they are called now."""
    return [catalog[run].find(trial)[0].name for run, trial in zip(draw.runs, draw.tasks[0], strict=True)]


def _start(catalog: Catalog, form: Mapping[str, str]) -> str:
    asked = msgspec.convert(form, _DrawForm, strict=False)
    cells = [asked.a, asked.b] if asked.b else [asked.a]
    return url("label", draw=start_draw(catalog, cells, asked.judge, asked.changed).id)


def _answer(catalog: Catalog, form: Mapping[str, str]) -> str:
    asked = msgspec.convert(form, LabelQuery, strict=False)
    draw = draw_with_id(catalog.store.labels.read(), asked.draw)
    record_step(catalog, draw, asked.step or 0, [form.get(f"answer-{place}") for place in range(len(form))])
    return url("label", draw=draw.id)


FORMS: dict[str, Callable[[Catalog, Mapping[str, str]], str]] = {"/draw": _start, "/answer": _answer}
"""Each does its work, and returns the address to go on to."""
