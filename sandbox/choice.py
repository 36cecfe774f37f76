"""Chooses and opens the kind of sandbox for each judge. There is no unsandboxed mode."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal

from ..formats.errors import InputError
from ..formats.judge import DOCKERFILE, Judge
from .interface import Kind, Note, SandboxError, Sandboxes

Choice = Literal["auto", "local", "docker"]

DEFAULT_BASE_IMAGE = "python:3.13-slim"

_REMEDIES: dict[Kind, str] = {
    "local": "allow user namespaces (on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0)",
    "docker": "start Docker, or point DOCKER_HOST at an engine",
}


class NoSandbox(InputError):
    """No kind of sandbox that a judge may use can start."""

    def __init__(self, message: str, judge: str) -> None:
        super().__init__(message)
        self.judge = judge


def plain_base_image() -> str:
    return os.environ.get("HEMRA_BASE_IMAGE") or DEFAULT_BASE_IMAGE


def base_image(judge: Judge) -> str:
    if DOCKERFILE in judge.files:
        return DOCKERFILE
    return judge.settings.image or plain_base_image()


def candidates(judge: Judge, choice: Choice) -> list[Kind]:
    """In order of preference. Code gets the stronger walls unless the user asks otherwise."""
    if choice != "auto":
        return [choice]
    has_image = judge.settings.image or DOCKERFILE in judge.files
    return ["docker"] if has_image or judge.runs_code else ["local", "docker"]


@asynccontextmanager
async def open_sandboxes(judges: Iterable[Judge], choice: Choice, note: Note) -> AsyncIterator[dict[str, Sandboxes]]:
    """The sandboxes for each judge, by its name, all proved to start."""
    async with AsyncExitStack() as stack:
        opened: dict[str, Sandboxes] = {}
        chosen = {}
        for judge in judges:
            problems: dict[Kind, SandboxError] = {}
            for kind in candidates(judge, choice):
                try:
                    chosen[judge.name] = await (
                        _local(stack, opened, judge) if kind == "local" else _docker(stack, opened, judge, note)
                    )
                except SandboxError as error:
                    problems[kind] = error
                else:
                    break
            else:
                raise NoSandbox(_no_sandbox(judge, choice, problems), judge.name)
        yield chosen


async def _local(stack: AsyncExitStack, opened: dict[str, Sandboxes], judge: Judge) -> Sandboxes:
    from .local import LocalSandboxes

    if judge.agents:
        raise SandboxError("an agent judge runs in the image that holds its CLI; use --sandbox docker")
    if "" not in opened:
        sandboxes = LocalSandboxes()
        stack.push_async_callback(sandboxes.aclose)
        await sandboxes.open()
        opened[""] = sandboxes
    return opened[""]


async def _docker(stack: AsyncExitStack, opened: dict[str, Sandboxes], judge: Judge, note: Note) -> Sandboxes:
    from .docker import DockerSandboxes
    from .docker_base import ensure_base
    from .docker_engine import Engine

    stack.callback((engine := Engine()).close)
    named = base_image(judge)
    base = await engine.call(ensure_base, judge, named, note, abandon=True)
    if base not in opened:
        sandboxes = DockerSandboxes(engine, base)
        await sandboxes.open(note)
        # What was built on the named image is in the fingerprint already, and its tag differs between machines.
        sandboxes.runtime = named
        opened[base] = sandboxes
    return opened[base]


def _no_sandbox(judge: Judge, choice: Choice, problems: dict[Kind, SandboxError]) -> str:
    lines = [f"{judge.folder / 'judge.toml'}: no sandbox can run this judge"]
    for kind, problem in problems.items():
        has_its_own_fix = "image" in str(problem)
        lines.append(f"  {kind}: {problem}" + ("" if has_its_own_fix else f"; {_REMEDIES[kind]}"))
    if choice == "auto" and "local" not in problems:
        lines.append("  local: a judge with code or an image runs there only with --sandbox local")
    return "\n".join(lines)
