"""A HEMRA judge: a folder with judge.toml and a rubric, checked against each other."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .errors import InputError, suggest
from .judge_file import JudgeSettings, ModelTable, read_judge_settings
from .places import PLACES, RUBRIC, Read, absolute, is_under, relocate
from .providers import PROVIDERS, Provider, check_base_url, split_model
from .rubric import Group, ModelJudge
from .rubric_folder import is_judge_file, parse_rubric, read_rubric_files
from .settings import parse_toml

# Raise this only when prompts or the rendering of evidence change: it makes every verdict stale.
ENGINE_VERSION = 1


class Route(NamedTuple):
    """Where the calls for one provider go."""

    provider: Provider
    base_url: str
    key_name: str | None
    models: frozenset[str]


@dataclass(frozen=True)
class Judge:
    name: str
    folder: Path
    settings: JudgeSettings
    rubric: Group
    files: dict[str, bytes]
    """The rubric's files, by their paths inside the folder."""
    paths: dict[str, str]
    routes: tuple[Route, ...]

    @property
    def reads(self) -> list[Read]:
        return [read for read in PLACES if read in self.settings.reads]

    @property
    def models(self) -> list[str]:
        return sorted({model for judge in self.rubric.model_judges for model in judge.voters})

    @property
    def named_paths(self) -> list[str]:
        named = (path for judge in self.rubric.model_judges for path in judge.named_paths)
        return [relocate(absolute(path), self.paths) for path in named]

    @property
    def planned_calls(self) -> int:
        return sum(len(judge.batches) * len(judge.voters) for judge in self.rubric.model_judges)

    @property
    def limits(self) -> str:
        """Settings that decide no verdict, but may have caused a failure."""
        return f"{self.settings.max_calls} calls, {self.settings.memory_mb} MB"

    def fingerprint(self, runtime: str) -> str:
        """Hashes what decides a verdict. `runtime`, the base image or sandbox kind, counts only for code."""
        deciding = {
            "engine": ENGINE_VERSION,
            "version": str(self.settings.version),
            "reads": self.reads,
            "paths": self.paths,
            "endpoints": {route.provider.name: route.base_url for route in self.routes},
            "files": {name: _meaning(self.folder / name, data) for name, data in self.files.items()},
            "runtime": runtime if self.rubric.runs_code else None,
        }
        return hashlib.sha256(json.dumps(deciding, sort_keys=True, default=str).encode()).hexdigest()[:16]


def load_judge(folder: Path) -> Judge:
    settings = read_judge_settings(folder / "judge.toml")
    files = read_rubric_files(folder)
    del files["judge.toml"]
    rubric = parse_rubric(folder, files)
    paths = _mapped_paths(folder, settings)
    for judge in rubric.model_judges:
        judge.settings.judge = _pinned_model(folder, settings, judge)
        for path in judge.named_paths:
            _check_supplied(folder / judge.file, relocate(absolute(path), paths), settings.reads, files)
    models = [split_model(model) for judge in rubric.model_judges for model in judge.voters]
    routes = [
        Route(PROVIDERS[table.provider], base_url(table), table.key, used)
        for table in settings.models
        if (used := frozenset(name for provider, name in models if provider == table.provider))
    ]
    return Judge(folder.name, folder, settings, rubric, files, paths, tuple(routes))


def base_url(table: ModelTable) -> str:
    provider = PROVIDERS[table.provider]
    try:
        return table.base_url or check_base_url(os.environ.get(provider.base_url_variable) or provider.base_url)
    except ValueError as error:
        raise InputError(f"{provider.base_url_variable}: {error}") from None


def _meaning(path: Path, data: bytes) -> object:
    """A file without what cannot change a verdict: line endings, and a rubric's layout and timeout."""
    if path.suffix == ".toml" and is_judge_file(table := parse_toml(path, data)):
        table.get("judge", {}).pop("timeout", None)
        return table
    return hashlib.sha256(data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).hexdigest()


def _pinned_model(folder: Path, settings: JudgeSettings, judge: ModelJudge) -> str:
    provider, name = split_model(judge.settings.judge)
    where = f"{folder / judge.file}: judge.judge: {judge.settings.judge!r}"
    if provider not in PROVIDERS or not name:
        fix = "write openai/MODEL or anthropic/MODEL (openai/ also serves any compatible server)"
        raise InputError(f"{where} is not a pinned model of a known provider; {fix}")
    if provider not in (table.provider for table in settings.models):
        fix = f'change the model, or set provider = "{provider}" under [model]'
        raise InputError(f"{where} has no route in {folder / 'judge.toml'}; {fix}")
    return f"{provider}/{name}"


def _mapped_paths(folder: Path, settings: JudgeSettings) -> dict[str, str]:
    paths = {}
    for wanted, source in settings.paths.items():
        read, _, rest = source.partition("/")
        places = {name: PLACES[name] for name in settings.reads}
        place = next((place for name, place in places.items() if name == read.lower()), None)
        if read and place is None:
            where = f'{folder / "judge.toml"}: paths."{wanted}"'
            raise InputError(f"{where}: {read!r} is not in `reads`; {suggest(read, places)}")
        paths[absolute(wanted)] = absolute(rest, place) if place else absolute(source)
    return paths


def _check_supplied(file: Path, path: str, reads: list[Read], files: dict[str, bytes]) -> None:
    if is_under(path, RUBRIC):
        if not any(is_under(f"{RUBRIC}/{name}", path) for name in files):
            raise InputError(f"{file}: names {path}, which is not in the judge's folder; add the file")
        return
    suppliers = [read for read, place in PLACES.items() if is_under(path, place) or is_under(place, path)]
    # Harbor can collect an artifact from anywhere.
    as_artifact = not is_under(path, "/evidence") and not is_under(path, "/logs/verifier")
    if as_artifact and path != PLACES["trajectory"]:
        suppliers.append("artifacts")
    if not set(suppliers) & set(reads):
        fix = f'map it to evidence under [paths], such as "{path}" = "{reads[0]}"'
        if suppliers:
            fix = f"add {suppliers[0]!r} to `reads`, or {fix}"
        raise InputError(f"{file}: names {path}, which reads = {reads} never supplies; in judge.toml, {fix}")
