"""The files that `hemra judge add` writes afresh: judge.toml, and the starter rubric."""

import json
from collections.abc import Sequence

from ..formats.judge import base_url
from ..formats.judge_file import JudgeSettings
from ..formats.rubric import JEV_PROVIDER
from .pinning import Pin

_SETTINGS = """\
description = {description}
version = "1"
reads = {reads}   # instruction | output | artifacts | trajectory | workspace
max_calls = {max_calls}     # model calls per trial
timeout_sec = 600   # per trial; waiting for a rate limit does not count
"""
_MODEL = """
{header}
provider = "{provider}"   # openai | anthropic | typesafe
{key}
base_url = {base_url}
"""

_STARTER = """\
# A rewardkit rubric. It names no `files`, so the model is shown all that judge.toml `reads`.

[judge]
judge = {model}

[[criterion]]
name = "correct"
description = "{correct}"
type = "binary"
weight = 2.0

[[criterion]]
name = "supported"
description = "How well is the result supported, by sound reasoning or by checks that were really made?"
{scale}
"""
_LIKERT = 'type = "likert"\npoints = 5'
_LEVELS = 'type = "rubric"\nlevels = ["Not at all", "In part", "In full"]'


def starter_rubric(pin: Pin, reads: Sequence[str]) -> str:
    knows_task = "instruction" in reads or "trajectory" in reads
    correct = "Does the agent's work do what the task asked, correctly and in full?"
    return _STARTER.format(
        model=_toml(pin.model),
        scale=_LEVELS if pin.provider == JEV_PROVIDER else _LIKERT,
        correct=correct if knows_task else "Is the agent's work complete, and free of errors?",
    )


def settings_text(settings: JudgeSettings) -> str:
    text = _SETTINGS.format(
        description=_toml(settings.description), reads=_toml(settings.reads), max_calls=settings.max_calls
    )
    for table in settings.models:
        named = f'key = "{table.key}"   # the name of a variable, never the key itself'
        text += _MODEL.format(
            header="[model]" if len(settings.models) == 1 else "[[model]]",
            provider=table.provider,
            key=named if table.key else "# No key is sent.",
            base_url=_toml(base_url(table)),
        )
    if settings.paths:
        text += "\n[paths]   # a path that the rubric names = the evidence that stands there\n"
        text += "".join(f"{_toml(wanted)} = {_toml(source)}\n" for wanted, source in settings.paths.items())
    return text


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
