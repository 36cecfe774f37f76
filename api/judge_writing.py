"""Writes a new judge: a starter, one from the library, or an existing rewardkit rubric."""

import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..formats.errors import InputError, suggest
from ..formats.judge import Judge
from ..formats.judge_file import parse_judge_settings, read_judge_settings
from ..formats.judge_loading import load_judge
from ..formats.providers import PROVIDERS
from ..formats.rubric_folder import parse_rubric, read_rubric_files
from .adopting import RUBRIC_FILE, SETTINGS_FILE, make_room, read_rubric
from .judge_text import settings_text, starter_rubric
from .judges import JUDGES, RouteDescription, describe_route, judge_names
from .pinning import Pin, choose_pin, providers_of, repin
from .rubric_needs import DEFAULT_READS, work_out_needs

LIBRARY = Path(__file__).parents[1] / "judges"


class Added(NamedTuple):
    folder: Path
    files: list[str]
    reads: list[str]
    paths: dict[str, str]
    models: list[str]
    missing: list[str]
    """Files of its own that the rubric names and does not have. It judges no task that lacks them."""
    notes: list[str]
    routes: list[RouteDescription]


class _Draft(NamedTuple):
    origin: Path
    """Only for messages."""
    files: dict[str, bytes]
    description: str
    reads: Sequence[str] = ()
    """If empty, they are worked out from the rubric."""


def add_judge(
    name: str,
    *,
    reads: Sequence[str] | None = None,
    provider: str | None = None,
    model: str | None = None,
    url: str | None = None,
    key: str | None = None,
    rubric: Path | None = None,
    library_judge: str | None = None,
    folder: Path = JUDGES,
) -> Added:
    """Writes nothing unless the judge is valid. An empty `key` is for a server that needs none."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(f"{name!r} cannot name a judge; use letters, digits, '-', '_' and '.'")
    target = folder / name
    if target.exists():
        raise InputError(f"{target}: exists already; edit it, or choose another name")
    if rubric is not None and library_judge is not None:
        raise InputError("--from and --rubric each give the whole rubric; drop one")
    if reads is not None:
        reads = parse_judge_settings(target / SETTINGS_FILE, {"reads": list(reads)}).reads
    pin = choose_pin(provider, model)
    if rubric is not None:
        draft = _Draft(*read_rubric(rubric), f"The rubric adopted from {rubric.resolve().name}")
    elif library_judge is not None:
        draft = _from_library(library_judge)
    else:
        draft = _starter(target, pin, reads or DEFAULT_READS)

    files, notes = dict(draft.files), []
    if provider or model or rubric is None:
        notes += repin(draft.origin, files, pin, keep_same_provider=rubric is not None and not model)
    tree = parse_rubric(draft.origin, files)
    needs = work_out_needs(draft.origin, tree, files, reads or draft.reads)
    providers = providers_of(draft.origin, tree)
    if len(providers) > 1 and not (provider or model) and (url or key is not None):
        fix = f"give --model, or leave them out and edit {SETTINGS_FILE}"
        raise InputError(f"--key and --base-url fit one provider, but the rubric uses {' and '.join(providers)}; {fix}")
    flagged = providers[0] if len(providers) == 1 else pin.provider
    routes = [_route(each, url, key) if each == flagged else _route(each) for each in providers]
    table = {
        "description": draft.description,
        "reads": needs.reads,
        "paths": needs.paths,
        # A reply that is no verdict is asked for up to three times.
        "max_calls": max(200, 3 * sum(judge.calls for judge in tree.model_judges)),
        "model": routes[0] if len(routes) == 1 else routes,
    }
    settings = parse_judge_settings(target / SETTINGS_FILE, table)
    renamed = SETTINGS_FILE in files
    notes += make_room(draft.origin, files) if rubric is not None else []
    files[SETTINGS_FILE] = settings_text(settings).encode()
    judge = _try_out(files | dict.fromkeys(needs.missing, b""), draft.origin, renamed)
    _write(target, files)
    if tree.has_dimensions and len(tree.inputs) > 1 and not any(rule.name == "reward" for rule in tree.rules):
        fix = f'add a [[reward]] with name = "reward" to {target / "reward.toml"} if you want one'
        notes.append(f"Each dimension is reported, and there is no overall score; {fix}.")
    described = [describe_route(route) for route in judge.routes]
    return Added(target, sorted(files), needs.reads, needs.paths, judge.models, needs.missing, notes, described)


def _starter(target: Path, pin: Pin, reads: Sequence[str]) -> _Draft:
    description = "Does the attempt do what was asked, and is it well supported?"
    return _Draft(target, {RUBRIC_FILE: starter_rubric(pin, reads).encode()}, description, reads)


def _from_library(name: str) -> _Draft:
    if name not in (known := judge_names(LIBRARY)):
        raise InputError(f"--from: the library has no judge {name!r}; {suggest(name, known)}")
    settings = read_judge_settings(LIBRARY / name / SETTINGS_FILE)
    files = read_rubric_files(LIBRARY / name)
    del files[SETTINGS_FILE]
    return _Draft(Path(name), files, settings.description, settings.reads)


def _route(provider: str, url: str | None = None, key: str | None = None) -> dict[str, Any]:
    key = PROVIDERS[provider].key_variable if key is None else key
    return {"provider": provider, "key": key, "base_url": url}


def _try_out(files: Mapping[str, bytes], origin: Path, renamed: bool) -> Judge:
    """Loads the judge in a scratch folder. An error names the file that it came from."""
    with tempfile.TemporaryDirectory(prefix="hemra-add-") as scratch:
        staged = Path(scratch) / "judge"
        _write(staged, files)
        try:
            return load_judge(staged)
        except InputError as error:
            message = str(error)
    if renamed:
        message = message.replace(str(staged / RUBRIC_FILE), str(staged / SETTINGS_FILE))
    raise InputError(message.replace(str(staged), str(origin)))


def _write(target: Path, files: Mapping[str, bytes]) -> None:
    made = False
    try:
        target.mkdir(parents=True)
        made = True
        for name, data in files.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(data)
    except OSError as error:
        if made:
            shutil.rmtree(target, ignore_errors=True)
        raise InputError(f"{target}: cannot be written: {error.strerror}; check the folder") from None
