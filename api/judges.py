"""The judges in a project's `judges` folder: finding, writing and describing them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from ..formats.errors import InputError, suggest
from ..formats.extras import Extra
from ..formats.judge import Judge, base_url, load_judge
from ..formats.judge_file import parse_judge_settings
from ..formats.places import PLACES, Read
from ..formats.providers import PROVIDERS, find_provider, split_model
from ..formats.rubric import JEV_PROVIDER
from ..sandbox.choice import base_image, candidates

JUDGES = Path("judges")

_SETTINGS = """\
description = "Does the attempt do what was asked, and is it well supported?"
version = "1"
reads = {reads}   # instruction | output | artifacts | trajectory | workspace
max_calls = 200     # model calls per trial
timeout_sec = 600   # per trial; waiting for a rate limit does not count

[model]
provider = "{provider}"   # openai | anthropic | typesafe
{key}
base_url = {base_url}
"""

_RUBRIC = """\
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


class RouteDescription(Struct):
    provider: str
    key: str | None
    url: str
    models: list[str]


class CriterionDescription(Struct):
    path: str
    name: str
    type: str
    weight: float
    negate: bool
    description: str


class JudgeDescription(Struct):
    name: str
    folder: str
    description: str
    version: str
    fingerprint: str
    reads: list[Read]
    evidence: list[str]
    paths: dict[str, str]
    routes: list[RouteDescription]
    criteria: list[CriterionDescription]
    code: list[str]
    agents: list[str]
    extras: list[Extra]
    sandbox: str
    calls_per_trial: int
    max_calls: int
    timeout_sec: float
    memory_mb: int


def judge_names(folder: Path = JUDGES) -> list[str]:
    return sorted(file.parent.name for file in folder.glob("*/judge.toml"))


def find_judge(name: str, folders: Sequence[Path] = (JUDGES,), where: str = "") -> Judge:
    """From the first folder that has it. `where` is the file and key that asked for it."""
    name = name.removeprefix(f"{JUDGES}/").rstrip("/")  # As a shell completes it.
    for folder in folders:
        if name in judge_names(folder):
            return load_judge(folder / name)
    known = [known for folder in folders for known in judge_names(folder)]
    fix = suggest(name, known) if known else f"write one with `hemra judge add {name}`"
    raise InputError(f"{where}there is no {folders[0] / name / 'judge.toml'}; {fix}")


def add_judge(
    name: str,
    *,
    reads: Sequence[str] = ("instruction", "output"),
    provider: str | None = None,
    model: str | None = None,
    url: str | None = None,
    key: str | None = None,
    folder: Path = JUDGES,
) -> Judge:
    """Writes a judge that works as it is. An empty `key` is for a server that needs none."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(f"{name!r} cannot name a judge; use letters, digits, '-', '_' and '.'")
    target = folder / name
    if target.exists():
        raise InputError(f"{target}: exists already; edit it, or choose another name")
    provider, model = _pin(provider, model)
    key = PROVIDERS[provider].key_variable if key is None else key
    table: dict[str, Any] = {"reads": list(reads), "model": {"provider": provider, "key": key or None, "base_url": url}}
    settings = parse_judge_settings(target / "judge.toml", table)
    knows_task = "instruction" in settings.reads or "trajectory" in settings.reads
    correct = "Does the agent's work do what the task asked, correctly and in full?"
    files = {
        "judge.toml": _SETTINGS.format(
            reads=json.dumps(settings.reads),
            provider=provider,
            key=f'key = "{key}"   # the name of a variable, never the key itself' if key else "# No key is sent.",
            base_url=json.dumps(base_url(settings.models[0])),
        ),
        "rubric.toml": _RUBRIC.format(
            model=json.dumps(model, ensure_ascii=False),
            scale=_LEVELS if provider == JEV_PROVIDER else _LIKERT,
            correct=correct if knows_task else "Is the agent's work complete, and free of errors?",
        ),
    }
    try:
        target.mkdir(parents=True)
        for file, text in files.items():
            (target / file).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{target}: cannot be written: {error.strerror}; check the folder") from None
    return load_judge(target)


def _pin(provider: str | None, model: str | None) -> tuple[str, str]:
    named, bare = split_model(model or "")
    try:
        chosen = find_provider(provider or named or ("anthropic" if bare.startswith("claude") else "openai"))
    except ValueError as error:
        raise InputError(f"{'--provider' if provider else '--model'}: {error}") from None
    if named in PROVIDERS and named != chosen.name:
        fix = f"drop --provider, or write {chosen.name}/{model} if a compatible server knows it by that name"
        raise InputError(f"--model: {model!r} is not a model of {chosen.name}; {fix}")
    name = bare if named in ("", chosen.name) else (model or "").strip()
    if not name.isprintable() or (model and not name):
        raise InputError(f"--model: {model!r} names no model; write one like {chosen.name}/{chosen.example_model}")
    return chosen.name, f"{chosen.name}/{name or chosen.example_model}"


def describe(judge: Judge) -> JudgeDescription:
    settings = judge.settings
    return JudgeDescription(
        name=judge.name,
        folder=str(judge.folder),
        description=settings.description,
        version=str(settings.version),
        fingerprint=judge.fingerprint(base_image(judge)),
        reads=list(dict.fromkeys(settings.reads)),
        evidence=[PLACES[read] for read in dict.fromkeys(settings.reads)],
        paths=judge.paths,
        routes=[
            RouteDescription(
                route.provider.name,
                route.key_name,
                route.provider.url(route.base_url, route.provider.judge_endpoint[0]),
                sorted(route.models),
            )
            for route in judge.routes
        ],
        criteria=[
            CriterionDescription(file.path, one.name, one.type, one.weight, bool(one.negate), one.description)
            for file in judge.rubric.model_judges
            for one in file.asked
        ],
        code=[leaf.file for leaf in judge.rubric.leaves() if leaf.file.endswith(".py")],
        agents=[" ".join(release) for release in judge.agents],
        extras=judge.extras,
        sandbox=", else ".join(candidates(judge, "auto")),
        calls_per_trial=judge.planned_calls,
        max_calls=settings.max_calls,
        timeout_sec=settings.timeout_sec,
        memory_mb=settings.memory_mb,
    )
