"""Turns the paths that a rubric names into the blocks of text that a model is shown."""

import os
from collections.abc import Iterator

from msgspec import Struct

from ..formats.atif import Trajectory
from ..formats.frames import Brief
from ..formats.jsonfile import Unreadable, decode_json
from ..formats.places import PLACES, absolute, is_under, relocate
from ..formats.rubric import Criterion, JudgeTable
from ..formats.trial_folder import printable
from .transcript import transcribe

_TITLES = {PLACES["instruction"]: "the task given to the agent", PLACES["output"]: "the agent's last message"}
# Bulk that tools make, not the agent. A rubric that names a path inside one is still shown it.
_TOOL_FOLDERS = frozenset({".git", ".venv", "__pycache__", "node_modules"})


class Block(Struct, frozen=True):
    """A heading that HEMRA wrote, over text that anybody may have."""

    path: str
    heading: str
    text: str = ""
    left_out: str | None = None


class Exhibits:
    """Reads each path once, however many calls show it."""

    def __init__(self, brief: Brief, workspace: str) -> None:
        self._brief = brief
        self._workspace = workspace
        self._read: dict[tuple[str, bool], list[Block]] = {}

    def for_call(self, settings: JudgeTable, criteria: list[Criterion]) -> list[Block]:
        files = list(criteria[0].files or settings.files)
        trajectory = settings.trajectory
        if not files and not trajectory:
            files = [path for path in self._brief.declared if path != PLACES["trajectory"]]
            trajectory = PLACES["trajectory"] if PLACES["trajectory"] in self._brief.declared else None
        named = (block for path in files for block in self._blocks(path))
        blocks = list({self._brief.twins.get(block.path, block.path): block for block in named}.values())
        if trajectory:
            blocks += self._blocks(trajectory, is_trajectory=True)
        if settings.reference:
            blocks += (
                Block(block.path, f"reference solution, not the agent's: {block.heading}", block.text, block.left_out)
                for block in self._blocks(settings.reference)
            )
        return blocks

    def _blocks(self, named: str, *, is_trajectory: bool = False) -> list[Block]:
        path = relocate(absolute(named, self._workspace), self._brief.moved)
        if (path, is_trajectory) not in self._read:
            gaps = {gap: why for gap, why in self._brief.left_out.items() if _concerns(gap, path)}
            blocks: list[Block] = []
            if os.path.exists(path):
                blocks += self._trajectory(path) if is_trajectory else self._files(path)
            elif not gaps:
                gaps[path] = "there is no such file"
            self._read[path, is_trajectory] = blocks + [_left_out(gap, why) for gap, why in gaps.items()]
        return self._read[path, is_trajectory]

    def _files(self, path: str) -> Iterator[Block]:
        if not os.path.isdir(path):
            yield self._file(path)
            return
        if not os.listdir(path):
            yield Block(path, f"folder {path!r} is empty")
        for parent, folders, names in os.walk(path):
            for name in sorted(_TOOL_FOLDERS.intersection(folders)):
                yield _left_out(f"{parent}/{name}", "a tool's own folder, which the rubric does not name")
            folders[:] = sorted(set(folders) - _TOOL_FOLDERS)
            yield from (self._file(f"{parent}/{name}") for name in sorted(names))

    def _file(self, path: str) -> Block:
        if not os.path.isfile(path):
            return _left_out(path, "not a regular file")
        with open(path, "rb", buffering=0) as file:
            data = file.readall()
        if b"\0" in data[:8192]:
            return _left_out(path, "not UTF-8 text: a binary file, or text saved as UTF-16")
        heading = _TITLES.get(path) or f"file {path!r}"
        if note := self._brief.notes.get(path):
            heading += f" ({note})"
        return Block(printable(path), heading, data.decode("utf-8-sig", "backslashreplace"))

    def _trajectory(self, path: str) -> list[Block]:
        try:
            with open(path, "rb", buffering=0) as file:
                trajectory, _ = decode_json(file.readall(), Trajectory)
        except (OSError, Unreadable) as error:
            return [_left_out(path, f"not a trajectory: {error}")]
        steps = [Block(path, heading, text) for heading, text in transcribe(trajectory)]
        return [Block(path, "the trajectory: the agent's steps in order"), *steps]


def _concerns(gap: str, path: str) -> bool:
    """A gap in a trajectory is written as its path, `#`, and the missing part."""
    return is_under(gap, path) or is_under(path, gap) or gap.startswith(f"{path}#")


def _left_out(path: str, reason: str) -> Block:
    return Block(printable(path), f"{path!r} is not shown: {reason}", left_out=reason)
