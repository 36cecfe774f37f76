"""Reads ATIF files that lie outside any trial, each with its continuations and subagents."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from ..formats.errors import InputError
from ..formats.jobs import transcript_files
from ..formats.scratch import Scratch
from ..formats.secrets import Redactor
from ..formats.transcripts import Transcript, from_atif
from ..formats.trial_folder import NotRecorded, TrialFolder
from ..sandbox.story import Assembly

_AGENT = "agent/"
_FIRST = f"{_AGENT}trajectory.json"


class _Beside(TrialFolder):
    """Shows a file as its agent's trajectory.json, and notes the files that it leads to."""

    def __init__(self, file: Path) -> None:
        super().__init__(str(file.parent), Redactor())
        self._file = file
        self.linked: set[Path] = set()

    def read(self, name: str, within: str = "") -> bytes:
        if name == _FIRST:
            target = self._file.resolve()
            return TrialFolder(str(target.parent), self.redactor).read(target.name)
        name = name.removeprefix(_AGENT)
        self.linked.add(self._file.parent / name)
        return super().read(name)


def read_atif(source: Path, scratch: Scratch) -> Iterator[Transcript | InputError]:
    """`source` is a file or a folder. A file that another one links to is part of that one."""
    files = scratch.distinct(map(str, transcript_files(source, scratch) if source.is_dir() else [source]))
    linked = scratch.distinct(str(other) for file in files for other in _linked_from(Path(file)))
    root = source if source.is_dir() else source.parent
    for file in (Path(file) for file in files if file not in linked):
        try:
            story = Assembly(_Beside(file), "").story()
            yield from_atif(file, file.relative_to(root), msgspec.json.decode(story.json))
        except NotRecorded as error:
            fix = "give an ATIF trajectory, or name a file of JSON Lines .jsonl"
            yield InputError(f"{file}: {str(error).removeprefix(_FIRST).strip()}; {fix}")
        except InputError as error:
            yield error


def _linked_from(file: Path) -> set[Path]:
    try:
        Assembly(beside := _Beside(file), "").story()
    except NotRecorded:
        return set()
    return beside.linked - {file}
