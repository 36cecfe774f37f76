"""Works out which evidence a rubric needs, from the paths that it names."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..formats.agents import AGENTS
from ..formats.errors import InputError
from ..formats.places import PLACES, RUBRIC, Read, absolute, is_under
from ..formats.rubric import Checks, Group

DEFAULT_READS = ("instruction", "output")

_AGENT_LOGS = "/logs/agent"
_NEVER_SHOWN = ("/logs/verifier", "/solution")
_PATH_IN_CODE = re.compile(rb"""["'](/logs/(?:agent|artifacts)[\w./-]*)["']""")


class Needs(NamedTuple):
    reads: list[str]
    paths: dict[str, str]
    missing: list[str]
    """Inside the rubric's own folder."""


def work_out_needs(origin: Path, rubric: Group, files: Mapping[str, bytes], declared: Sequence[str]) -> Needs:
    """If any reads are `declared`, they stand, and must supply every file that a model is to be shown."""
    sources: dict[str, Read] = {}
    missing = set()
    for judge in rubric.model_judges:
        for named in judge.named_paths:
            path, where = absolute(named), origin / judge.file
            if any(is_under(path, folder) for folder in _NEVER_SHOWN):
                fix = f"name the agent's own file, or put a copy in the rubric and name that under {RUBRIC}"
                raise InputError(f"{where}: names {path}, and no judge sees a task's verifier or solution; {fix}")
            if any(is_under(f"{RUBRIC}/{name}", path) for name in files):
                continue
            read = "trajectory" if named == judge.settings.trajectory else _supplier(path)
            if read is None:
                missing.add(posixpath.relpath(path, RUBRIC))
            elif not declared or read in declared:
                sources[path] = read
            elif "artifacts" not in declared:
                raise InputError(f"--reads: {where} names {path}; add {read}, or leave --reads out")
    in_code = list(_named_in_code(rubric, files))
    sources = {path: read for path, read in in_code if not declared or read in declared} | sources
    reads = list(declared) or [read for read in PLACES if read in sources.values()] or list(DEFAULT_READS)
    moved = {path: read for path, read in sources.items() if read != "artifacts" and not _overlap(path, PLACES[read])}
    return Needs(reads, dict(moved), sorted(missing))


def _supplier(path: str) -> Read | None:
    """None for a file that the rubric itself must bring."""
    if read := next((read for read, place in PLACES.items() if _overlap(path, place)), None):
        return read
    stem, suffix = posixpath.splitext(posixpath.basename(path))
    if stem == "instruction" and not is_under(path, "/logs/artifacts"):
        return "instruction"
    if is_under(path, RUBRIC):
        return None
    if is_under(path, _AGENT_LOGS):
        # Harbor keeps an agent's raw log under the agent's name. Other text there is its answer.
        if stem in AGENTS or "trajectory" in stem:
            return "trajectory"
        if suffix in (".txt", ".md"):
            return "output"
    return "artifacts"


def _named_in_code(rubric: Group, files: Mapping[str, bytes]) -> Iterator[tuple[str, Read]]:
    """Python is never run here, so this goes by what its text mentions."""
    if rubric.runs_code:
        yield PLACES["workspace"], "workspace"
    for source in (files[leaf.file] for leaf in rubric.leaves() if isinstance(leaf, Checks)):
        if b"trajectory" in source:
            yield PLACES["trajectory"], "trajectory"
        for path in (absolute(found.decode()) for found in _PATH_IN_CODE.findall(source)):
            yield path, _supplier(path) or "artifacts"


def _overlap(path: str, place: str) -> bool:
    return is_under(path, place) or is_under(place, path)
