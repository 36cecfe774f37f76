"""A HEMRA judge: what it needs to run, and the fingerprint of everything that decides its verdicts.

The files in a judge's tasks/TASK/ folder are that task's material. For that task only, they are added to the shared
files or replace them. The judge with one task's material is called a variant.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hemra.common.errors import InputError
from hemra.common.sandbox_paths import EVIDENCE_PATHS, RUBRIC, EvidenceKind, absolute, is_under, relocate
from hemra.common.toml import parse_toml
from hemra.formats.engine_version import ENGINE_VERSION
from hemra.formats.providers.environment import find_base_url
from hemra.formats.providers.registry import PROVIDERS, Provider, split_model
from hemra.formats.rewardkit.extras import CRITERIA_NEEDING, DOCUMENT_CONVERTERS, Extra
from hemra.formats.rewardkit.loading import is_judge_file
from hemra.formats.rewardkit.tree import CriteriaFile, RubricGroup

from .judge_toml import JudgeSettings, ModelTable

TASKS = "tasks"

Files = dict[str, bytes]


def split_material(
    folder: Path, files: Mapping[str, bytes], judge_wide: tuple[str, ...]
) -> tuple[Files, dict[str, Files]]:
    """Returns the files that all tasks share, and each task's own files by the name of the task's folder."""
    shared: Files = {}
    by_task: dict[str, Files] = {}
    for name, data in files.items():
        if not name.startswith(f"{TASKS}/"):
            shared[name] = data
            continue
        task, _, inside = name.removeprefix(f"{TASKS}/").partition("/")
        if inside in judge_wide:
            raise InputError(f"{folder / name}: one task cannot have its own; keep one {inside}, in {folder}")
        if inside:
            by_task.setdefault(task, {})[inside] = data
        elif task.endswith((".toml", ".py")):
            raise InputError(f"{folder / name}: {TASKS}/ holds a folder for each task; move it into one, or out")
    return shared, by_task


def folder_name(task: str) -> str:
    """Returns the name of a task's folder under tasks/.

    The name includes the organisation, so that `a/name` and `b/name` do not share material.
    """
    return task.replace("/", "__")


def material_in(digest: str) -> str:
    """Returns the part of a digest after `+`: the hash of the task's material. It is empty if there is none."""
    ending = re.search(r"\+([0-9a-f]{16})$", digest)
    return ending[1] if ending else ""


DOCKERFILE = "Dockerfile"


class Route(NamedTuple):
    """Where the calls for one provider go."""

    provider: Provider
    base_url: str
    key_name: str | None
    models: frozenset[str]


@dataclass(frozen=True)
class Judge:
    """A loaded judge: its settings, its rubric and its files."""

    name: str
    folder: Path
    settings: JudgeSettings
    rubric: RubricGroup
    files: dict[str, bytes]
    """The rubric's files, by their paths inside the folder."""
    paths: dict[str, str]
    by_task: "dict[str, Judge]" = field(default_factory=dict)
    """The variant for each task that has its own material, by the name of that task's folder."""
    material: str = ""
    """In a variant, the hash of the task's material. It is part of each verdict's digest, not of the fingerprint."""

    def for_task(self, task: str) -> "Judge":
        return self.by_task.get(folder_name(task), self)

    def material_problem(self, task: str) -> str | None:
        """Returns why the task's material is not usable, with the fix. None if it is usable."""
        own, short = folder_name(task), task.rpartition("/")[2]
        if own not in self.by_task and short in self.by_task:
            fix = f"rename it to {own}, or give this task a folder of that name as well"
            return f"{self.folder / TASKS / short} is only for a task called {short!r}, and this is {task!r}; {fix}"
        if lacking := self.for_task(task).missing_files:
            path = f"{self.folder / TASKS / own}{lacking[0].removeprefix(RUBRIC)}"
            return f"the rubric needs {lacking[0]} for this task; add {path}"
        return None

    def running_on(self, runtime: str) -> "Judge":
        """Returns the judge with each variant's material hash updated for this runtime.

        The fingerprint covers only the shared rubric. If a variant calls other endpoints, or differs in whether it runs
        code, its endpoints and runtime are added to its material hash.
        """
        shared = replace(self, by_task={})._endpoints_and_runtime(runtime)
        by_task = dict(self.by_task)
        for task, variant in self.by_task.items():
            if variant.rubric is not self.rubric and (own := variant._endpoints_and_runtime(runtime)) != shared:
                by_task[task] = replace(variant, material=hash_facts([variant.material, own]))
        return replace(self, by_task=by_task)

    @property
    def variants(self) -> "list[Judge]":
        return [self, *self.by_task.values()]

    @property
    def runs_code(self) -> bool:
        return any(variant.rubric.runs_code for variant in self.variants)

    @cached_property
    def routes(self) -> tuple[Route, ...]:
        tables = self.settings.models
        models = [split_model(model) for model in self.models]
        models += ((it.provider, name.removeprefix(f"{it.provider}/")) for it in tables for name in it.models)
        return tuple(
            Route(PROVIDERS[table.provider], base_url(table), table.key, used)
            for table in tables
            if (used := frozenset(name for provider, name in models if provider == table.provider))
        )

    @cached_property
    def missing_files(self) -> list[str]:
        """The files that the rubric expects in the judge's folder, but that are not there."""
        own = (path for path in self.named_paths if is_under(path, RUBRIC))
        return [path for path in own if not any(is_under(f"{RUBRIC}/{name}", path) for name in self.files)]

    @cached_property
    def reads(self) -> list[EvidenceKind]:
        return [read for read in EVIDENCE_PATHS if read in self.settings.reads]

    @cached_property
    def models(self) -> list[str]:
        return sorted({model for it in self.variants for judge in it.rubric.model_judges for model in judge.voters})

    @cached_property
    def named_paths(self) -> list[str]:
        return [path for judge in self.rubric.model_judges for path in named_by(judge, self.paths)]

    @cached_property
    def planned_calls(self) -> int:
        return sum(judge.calls for judge in self.rubric.model_judges)

    @property
    def agents(self) -> list[tuple[str, str]]:
        """The name and version of each agent CLI that the sandbox must hold."""
        tables = (one.settings for variant in self.variants for one in variant.rubric.agent_judges)
        return sorted({(table.judge, table.version or "") for table in tables})

    @property
    def extras(self) -> list[Extra]:
        """The optional libraries that judge.toml lists, and those that the rubric clearly needs."""
        needed = set(self.settings.extras).union(*(variant.extras for variant in self.by_task.values()))
        if any(path.lower().endswith(tuple(DOCUMENT_CONVERTERS)) for path in self.named_paths):
            needed.add("documents")
        for source in (data for name, data in self.files.items() if name.endswith(".py")):
            needed.update(extra for criterion, extra in CRITERIA_NEEDING.items() if criterion.encode() in source)
        return sorted(needed)

    @property
    def limits(self) -> str:
        """Returns the limits on calls and memory as text. If they change, failed judgments are tried again."""
        return f"{self.settings.max_calls} calls, {self.settings.memory_mb} MB"

    def fingerprint(self, runtime: str) -> str:
        """Hashes everything that decides a verdict.

        `runtime` is the base image or the kind of sandbox. It is included only if the judge runs code.
        """
        if self.by_task:
            return replace(self, by_task={}).fingerprint(runtime)
        deciding = {
            "engine": ENGINE_VERSION,
            "version": str(self.settings.version),
            "reads": self.reads,
            "paths": self.paths,
            "files": {name: normalised(self.folder / name, data) for name, data in self.files.items()},
            "models": {route.provider.name: sorted(route.models) for route in self.routes},
            "agents": self.agents,
            "extras": self.extras,
        }
        if self.settings.describes:
            deciding["describes"] = True
        return hash_facts(deciding | self._endpoints_and_runtime(runtime))

    def _endpoints_and_runtime(self, runtime: str) -> dict[str, object]:
        endpoints = {route.provider.name: route.base_url for route in self.routes}
        return {"endpoints": endpoints, "runtime": runtime if self.rubric.runs_code else None}


def named_by(judge: CriteriaFile, paths: dict[str, str]) -> list[str]:
    return [relocate(absolute(path), paths) for path in judge.named_paths]


def hash_facts(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def base_url(table: ModelTable) -> str:
    return table.base_url or find_base_url(PROVIDERS[table.provider])


def normalised(path: Path, data: bytes) -> object:
    """Returns a value to hash for a file.

    The value ignores what cannot change a verdict: line endings, and a rubric's layout and timeout.
    """
    if path.suffix == ".toml" and is_judge_file(table := parse_toml(path, data)):
        table.get("judge", {}).pop("timeout", None)
        return table
    return hashlib.sha256(data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).hexdigest()
