"""A HEMRA judge: a folder with judge.toml and a rubric, checked against each other."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .agents import AGENTS
from .errors import InputError, suggest
from .extras import CRITERIA_NEEDING, DOCUMENT_CONVERTERS, Extra
from .judge_file import JudgeSettings, ModelTable, read_judge_settings
from .places import PLACES, RUBRIC, Read, absolute, check_supplied, is_under, relocate
from .providers import PROVIDERS, Provider, check_base_url, split_model
from .rubric import JEV_PROVIDER, Group, ModelJudge
from .rubric_folder import is_judge_file, parse_rubric, read_rubric_files
from .settings import parse_toml

# Raise this only when prompts or the rendering of evidence change: it makes every verdict stale.
ENGINE_VERSION = 1
DOCKERFILE = "Dockerfile"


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
        return sum(judge.calls for judge in self.rubric.model_judges)

    @property
    def agents(self) -> list[tuple[str, str]]:
        """The name and version of each agent CLI that the sandbox must hold."""
        return sorted({(one.settings.judge, one.settings.version or "") for one in self.rubric.agent_judges})

    @property
    def extras(self) -> list[Extra]:
        """Those that judge.toml asks for, and those that the rubric plainly needs."""
        needed = set(self.settings.extras)
        if any(path.lower().endswith(tuple(DOCUMENT_CONVERTERS)) for path in self.named_paths):
            needed.add("documents")
        for source in (data for name, data in self.files.items() if name.endswith(".py")):
            needed.update(extra for criterion, extra in CRITERIA_NEEDING.items() if criterion.encode() in source)
        return sorted(needed)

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
            "models": {route.provider.name: sorted(route.models) for route in self.routes},
            "agents": self.agents,
            "extras": self.extras,
            "runtime": runtime if self.rubric.runs_code else None,
        }
        return hashlib.sha256(json.dumps(deciding, sort_keys=True, default=str).encode()).hexdigest()[:16]


def load_judge(folder: Path) -> Judge:
    settings = read_judge_settings(folder / "judge.toml")
    files = read_rubric_files(folder)
    del files["judge.toml"]
    if settings.image and DOCKERFILE in files:
        fix = "remove the key, and name that image after FROM"
        raise InputError(f"{folder / 'judge.toml'}: image: the judge also has a {DOCKERFILE}; {fix}")
    rubric = parse_rubric(folder, files)
    paths = _mapped_paths(folder, settings)
    for judge in rubric.model_judges:
        try:
            _fit_to_sandbox(settings, judge)
            for path in judge.named_paths:
                _check_named(relocate(absolute(path), paths), settings.reads, files)
        except ValueError as error:
            raise InputError(f"{folder / judge.file}: {error}") from None
    models = [split_model(model) for judge in rubric.model_judges for model in judge.voters]
    models += (
        (table.provider, name.removeprefix(f"{table.provider}/")) for table in settings.models for name in table.models
    )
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


def _fit_to_sandbox(settings: JudgeSettings, judge: ModelJudge) -> None:
    """Pins all that a verdict depends on, and refuses what cannot work without a network."""
    table = judge.settings
    if table.kind == "llm":
        table.panel = tuple(_pinned_model(settings, "judge.panel", member) for member in table.panel)
        if not table.panel:
            table.judge = _pinned_model(settings, "judge.judge", table.judge)
    else:
        provider = AGENTS[table.judge].provider if table.kind == "agent" else JEV_PROVIDER
        name = (table.model or PROVIDERS[provider].example_model).removeprefix(f"{provider}/")
        table.model = _pinned_model(settings, "judge.model", f"{provider}/{name}")
    if table.kind == "agent":
        table.version = table.version or AGENTS[table.judge].version
        for server in table.mcp_servers:
            if server.transport != "stdio":
                fix = 'put the server in the image, and set transport = "stdio"'
                raise ValueError(f"judge.mcp_servers: {server.name!r} needs a network, and a judge has none; {fix}")
    if judge.scoring.method in ("weighted-mean", "threshold") and not any(one.weight for one in judge.criteria):
        raise ValueError("weight: all are 0, so there is no mean; give one a weight above 0")


def _pinned_model(settings: JudgeSettings, key: str, model: str) -> str:
    provider, name = split_model(model)
    if provider not in PROVIDERS or not name:
        fix = "write openai/MODEL or anthropic/MODEL (openai/ also serves any compatible server)"
        raise ValueError(f"{key}: {model!r} is not a pinned model of a known provider; {fix}")
    if provider not in (table.provider for table in settings.models):
        fix = f'change the model, or set provider = "{provider}" under [model] ([[model]] for each of several)'
        raise ValueError(f"{key}: {model!r} has no route in judge.toml; {fix}")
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


def _check_named(path: str, reads: list[Read], files: dict[str, bytes]) -> None:
    if is_under(path, RUBRIC):
        if not any(is_under(f"{RUBRIC}/{name}", path) for name in files):
            raise ValueError(f"names {path}, which is not in the judge's folder; add the file")
    else:
        check_supplied(path, reads)
