"""Where evidence and the rubric stand inside a sandbox."""

import posixpath
from collections.abc import Mapping
from typing import Literal

Read = Literal["instruction", "output", "artifacts", "workspace", "trajectory"]

RUBRIC = "/tests"
WORKSPACE = "/app"
PLACES: dict[Read, str] = {
    "instruction": "/evidence/instruction.md",
    "output": "/evidence/output.md",
    "artifacts": "/evidence/artifacts",
    "workspace": WORKSPACE,
    "trajectory": "/logs/agent/trajectory.json",
}

_RESERVED = frozenset(
    {"bin", "boot", "dev", "etc", "evidence", "opt", "proc", "run", "sbin", "sys", "tests", "usr"}
    | {"lib", "lib32", "lib64", "libx32"}
)


def absolute(path: str, workspace: str = WORKSPACE) -> str:
    """A rubric's relative paths start in the workspace."""
    return "/" + posixpath.normpath(posixpath.join(workspace, path)).lstrip("/")


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def can_hold_evidence(path: str) -> bool:
    """Whether a file at this path would leave the system, the rubric and other evidence alone."""
    top, _, rest = path[1:].partition("/")
    trajectory = PLACES["trajectory"]
    collides = is_under(path, trajectory) or is_under(trajectory, path)
    return bool(rest) and top not in _RESERVED and not collides


def relocate(path: str, moved: Mapping[str, str]) -> str:
    """Follow the longest prefix of `path` that `moved` maps somewhere else."""
    prefix = max((prefix for prefix in moved if is_under(path, prefix)), key=len, default=None)
    return path if prefix is None else moved[prefix] + path[len(prefix) :]
