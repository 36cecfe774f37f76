"""Reads somebody's rewardkit rubric, and makes its files fit a judge's folder."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..formats.errors import InputError
from ..formats.judge import DOCKERFILE
from ..formats.judge_samples import SAMPLES
from ..formats.places import RUBRIC, absolute, is_under
from ..formats.rubric_folder import is_judge_file, parse_rubric, read_rubric_files
from ..formats.settings import decode_text, parse_toml
from ..formats.task_material import TASKS

SETTINGS_FILE = "judge.toml"
RUBRIC_FILE = "rubric.toml"
_REWARD_FILE = "reward.toml"


def read_rubric(path: Path) -> tuple[Path, dict[str, bytes]]:
    """`path` is a rubric's folder, a Harbor task, or one TOML file of criteria. Returns the folder and its files."""
    if (path / "task.toml").is_file():
        path = path / "tests"
    if path.is_dir():
        folder, files = path, read_rubric_files(path)
    elif path.is_file() and path.suffix == ".toml":
        folder, files = path.parent, _one_file(path)
    else:
        raise InputError(f"--rubric: {path} is no folder or .toml file; name the one that holds the criteria")
    if SETTINGS_FILE in files and not is_judge_file(parse_toml(folder / SETTINGS_FILE, files[SETTINGS_FILE])):
        fix = "if this is a HEMRA judge already, copy its folder into judges/"
        raise InputError(f"{folder / SETTINGS_FILE}: has no [judge] or [[criterion]]; {fix}")
    if not any(parse_rubric(folder, files).leaves()):
        raise InputError(f"--rubric: {path} holds no criteria; name a rewardkit rubric, such as a task's tests folder")
    return folder, files


def _one_file(path: Path) -> dict[str, bytes]:
    """With its prompt template, and what it names under /tests."""
    folder = path.parent
    try:
        files = {path.name: path.read_bytes()}
        table = parse_toml(path, files[path.name]).get("judge")
        template = table.get("prompt_template") if isinstance(table, dict) else None
        if isinstance(template, str):
            files |= _named(folder, absolute(template, RUBRIC))
        for judge in parse_rubric(folder, files).model_judges:
            for named in judge.named_paths:
                files |= _named(folder, absolute(named))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; check the path") from None
    return files


def _named(folder: Path, path: str) -> dict[str, bytes]:
    if not is_under(path, RUBRIC):
        return {}
    name = posixpath.relpath(path, RUBRIC)
    if (folder / name).is_file():
        return {name: (folder / name).read_bytes()}
    found = read_rubric_files(folder / name)
    return {posixpath.normpath(f"{name}/{inner}"): data for inner, data in found.items()}


def make_room(origin: Path, files: dict[str, bytes]) -> list[str]:
    """Frees the names that mean something else in a judge's folder, and says what that took."""
    notes = []
    taken = [SAMPLES, TASKS, *([RUBRIC_FILE, "rubric", "rubric.py"] if SETTINGS_FILE in files else [])]
    for name in taken:
        if any(is_under(file, name) for file in files):
            raise InputError(f"{origin / name}: a judge's folder needs that name for something else; rename it")
    if files.pop(DOCKERFILE, None) is not None:
        notes.append(f"Its {DOCKERFILE} was left out. In a judge's folder, one builds the judge's own sandbox.")
    if SETTINGS_FILE in files:
        files[RUBRIC_FILE] = files.pop(SETTINGS_FILE)
        notes.append(f"Its {SETTINGS_FILE} is now {RUBRIC_FILE}.")
        if _REWARD_FILE in files:
            with editing(origin, files, _REWARD_FILE) as document:
                for rule in document.get("reward", ()):
                    if "judge" in (weights := rule.get("weights", {})):
                        weights["rubric"] = weights.pop("judge")
    return notes


@contextmanager
def editing(origin: Path, files: dict[str, bytes], name: str) -> Iterator[Any]:
    """One of `files` as a TOML document that keeps its comments and layout."""
    import tomlkit

    document = tomlkit.parse(decode_text(origin / name, files[name]))
    yield document
    files[name] = tomlkit.dumps(document).encode()
