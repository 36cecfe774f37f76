"""Reads a rubric's folder into its tree, without running any of it."""

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import InputError, suggest
from .rubric import Checks, Group, JudgeFile, ModelJudge, RewardFile
from .rubric_rules import check_rules
from .settings import convert, decode_text, parse_toml

MAX_RUBRIC_BYTES = 64 << 20
MAX_RUBRIC_FILES = 10_000

# What file managers, editors and Python leave behind.
LITTER = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|\._.*|.*~|\..*\.sw[a-p]|__pycache__|\.git|\.#.*")


def read_rubric_files(folder: Path) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    size = 0
    try:
        for parent, folders, names in os.walk(folder, followlinks=True):
            folders[:] = sorted(name for name in folders if not LITTER.fullmatch(name))
            for path in (Path(parent, name) for name in sorted(names) if not LITTER.fullmatch(name)):
                size += path.stat().st_size
                if size > MAX_RUBRIC_BYTES or len(files) >= MAX_RUBRIC_FILES:
                    limit = f"{MAX_RUBRIC_BYTES >> 20} MB and {MAX_RUBRIC_FILES:,} files"
                    raise InputError(f"{folder}: over the limit of {limit}; move out what judging needs not")
                if path.is_file():
                    files[path.relative_to(folder).as_posix()] = path.read_bytes()
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; mend or remove it") from None
    return files


def parse_rubric(folder: Path, files: Mapping[str, bytes]) -> Group:
    """`folder` is only for messages; `files` are keyed by their paths inside it."""
    root = _group(folder, files, "", list(files))
    if not root.runs_code:
        check_rules(folder, root)
    return root


def is_judge_file(table: Mapping[str, Any]) -> bool:
    """Content decides, not the name. One marker is enough, so a misspelt table is an error, not silence."""
    return any(marker in table for marker in ("judge", "criterion"))


def _group(folder: Path, files: Mapping[str, bytes], prefix: str, members: list[str]) -> Group:
    inputs: list[ModelJudge | Checks | Group] = []
    children: dict[str, list[str]] = {}
    config = RewardFile()
    for file in sorted(members):
        name, slash, _ = file.removeprefix(prefix).partition("/")
        if slash:
            if not name.startswith((".", "__")):
                children.setdefault(name, []).append(file)
        elif name.endswith(".py"):
            inputs.append(Checks(file))
        elif name.endswith(".toml"):
            table = parse_toml(folder / file, files[file])
            if is_judge_file(table):
                inputs.append(_model_judge(folder, files, file, table))
            elif name == "reward.toml":
                config = convert(folder / file, table, RewardFile)
    checks = {node.name: node for node in inputs if isinstance(node, Checks)}
    for stem, scoring in config.scoring.items():
        if stem not in checks:
            where = f"{folder / prefix / 'reward.toml'}: scoring.{stem}"
            raise InputError(f"{where}: no such Python file; {suggest(stem, checks)}")
        checks[stem].scoring = scoring
    for name, below in children.items():
        child = _group(folder, files, f"{prefix}{name}/", below)
        if child.inputs or child.rules:
            inputs.append(child)
    return Group(prefix.rstrip("/"), inputs, config.reward)


def _model_judge(folder: Path, files: Mapping[str, bytes], file: str, table: dict[str, Any]) -> ModelJudge:
    if isinstance(settings := table.get("judge"), dict) and "atif_trajectory" in settings:
        settings.setdefault("atif-trajectory", settings.pop("atif_trajectory"))
    parsed = convert(folder / file, table, JudgeFile)
    judge = ModelJudge(file, parsed.judge, parsed.criterion, parsed.scoring)
    try:
        _name_criteria(judge)
        _check_criteria(judge)
        if judge.settings.prompt_template is not None:
            name = posixpath.join(posixpath.dirname(file), judge.settings.prompt_template)
            judge.template = _template(folder, files, posixpath.normpath(name).removeprefix("/tests/"))
    except ValueError as error:
        raise InputError(f"{folder / file}: {error}") from None
    return judge


def _name_criteria(judge: ModelJudge) -> None:
    """Default names follow rewardkit's, so that results line up with those of a task's own verifier."""
    seen = set()
    for index, criterion in enumerate(judge.criteria):
        slug = "_".join(re.findall(r"[a-z0-9]+", criterion.description[:40].lower()))
        criterion.name = criterion.name or slug or f"criterion_{index}"
        where = f"criterion #{index + 1}.name"
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", criterion.name):
            raise ValueError(f"{where}: providers refuse {criterion.name!r}; use up to 64 of A-Z a-z 0-9 _ -")
        if criterion.name in seen and judge.settings.mode == "batched":
            raise ValueError(f"{where}: {criterion.name!r} is used twice; give each criterion its own name")
        seen.add(criterion.name)


def _check_criteria(judge: ModelJudge) -> None:
    judge.scoring.check_weights(criterion.weight for criterion in judge.criteria)
    if judge.scoring.method == "required-pass" and all(criterion.optional for criterion in judge.criteria):
        raise ValueError("scoring.aggregation: every criterion is optional; make one required")
    if judge.settings.mode == "batched" and any(criterion.files for criterion in judge.criteria):
        raise ValueError('criterion.files: needs a call per criterion; set mode = "individual" under [judge]')


def _template(folder: Path, files: Mapping[str, bytes], name: str) -> str:
    if not name.endswith((".md", ".txt")) or name not in files:
        raise ValueError(f"judge.prompt_template: {name!r} is no .md or .txt file in the rubric; add it")
    template = decode_text(folder / name, files[name])
    if "{criteria}" not in template:
        raise ValueError(f"judge.prompt_template: {name!r} has no place for the criteria; add {{criteria}}")
    return template
