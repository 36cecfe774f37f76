"""Chooses and opens the kind of sandbox for each judge. There is no unsandboxed mode."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal

from ..formats.errors import InputError
from ..formats.judge import Judge
from .interface import Kind, Note, SandboxError, Sandboxes

Choice = Literal["auto", "local", "docker"]

DEFAULT_BASE_IMAGE = "python:3.13-slim"

_REMEDIES: dict[Kind, str] = {
    "local": "allow user namespaces (on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0)",
    "docker": "start Docker, or point DOCKER_HOST at an engine",
}


class NoSandbox(InputError):
    """No kind of sandbox that a judge may use can start."""


def base_image(judge: Judge) -> str:
    return judge.settings.image or os.environ.get("HEMRA_BASE_IMAGE") or DEFAULT_BASE_IMAGE


def candidates(judge: Judge, choice: Choice) -> list[Kind]:
    """In order of preference. Code gets the stronger walls unless the user asks otherwise."""
    if choice != "auto":
        return [choice]
    return ["docker"] if judge.settings.image or judge.rubric.runs_code else ["local", "docker"]


@asynccontextmanager
async def open_sandboxes(judges: Iterable[Judge], choice: Choice, note: Note) -> AsyncIterator[dict[str, Sandboxes]]:
    """The sandboxes for each judge, by its name, all proved to start."""
    async with AsyncExitStack() as stack:
        opened: dict[str, Sandboxes] = {}
        chosen = {}
        for judge in judges:
            problems: dict[Kind, SandboxError] = {}
            for kind in candidates(judge, choice):
                runtime = "" if kind == "local" else base_image(judge)
                try:
                    if runtime not in opened:
                        opened[runtime] = await (_docker(stack, runtime, note) if runtime else _local(stack))
                except SandboxError as error:
                    problems[kind] = error
                else:
                    chosen[judge.name] = opened[runtime]
                    break
            else:
                raise NoSandbox(_no_sandbox(judge, choice, problems))
        yield chosen


async def _local(stack: AsyncExitStack) -> Sandboxes:
    from .local import LocalSandboxes

    sandboxes = LocalSandboxes()
    stack.push_async_callback(sandboxes.aclose)
    await sandboxes.open()
    return sandboxes


async def _docker(stack: AsyncExitStack, base: str, note: Note) -> Sandboxes:
    from .docker import DockerSandboxes, Engine

    stack.callback((engine := Engine()).close)
    sandboxes = DockerSandboxes(engine, base)
    await sandboxes.open(note)
    return sandboxes


def _no_sandbox(judge: Judge, choice: Choice, problems: dict[Kind, SandboxError]) -> str:
    lines = [f"{judge.folder / 'judge.toml'}: no sandbox can run this judge"]
    for kind, problem in problems.items():
        has_its_own_fix = "image" in str(problem)
        lines.append(f"  {kind}: {problem}" + ("" if has_its_own_fix else f"; {_REMEDIES[kind]}"))
    if choice == "auto" and "local" not in problems:
        lines.append("  local: a judge with code or an image runs there only with --sandbox local")
    return "\n".join(lines)
