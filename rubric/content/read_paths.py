"""Reads a path that a rubric names into content blocks. It can be a file, a folder or a trajectory."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hemra.common.lenient_json import UnreadableFile
from hemra.common.sandbox_paths import (
    EVIDENCE_PATHS,
    MAX_COLLECTED_BYTES,
    MAX_COLLECTED_FILES,
    MAX_FOLDER_DEPTH,
    TOOL_FOLDERS,
    absolute,
    is_under,
    lineage,
)
from hemra.common.secrets.redaction import environment_redactor
from hemra.formats.providers.images import MAX_IMAGES, NO_OTHER_MEDIA, NOT_AN_IMAGE
from hemra.formats.size_limits import MAX_SHOWN_BYTES, SizeLimit, typed_gaps
from hemra.rubric.context import GradingContext

from .host_steps import STAND_IN, fetch_blocks
from .read_file import ContentBlock, left_out, read_file

if TYPE_CHECKING:  # Import these modules late, because most rubrics read no trajectory.
    from hemra.formats.transcripts.atif import Trajectory

TITLES = {
    EVIDENCE_PATHS["instruction"]: "the task given to the agent",
    EVIDENCE_PATHS["output"]: "the agent's last message",
}
TRAJECTORY_TITLE = "the trajectory: the agent's steps in order"


class ContentReader:
    """Reads each path only once, even if several calls show that path."""

    def __init__(self, context: GradingContext) -> None:
        self._context = context
        self._manifest = context.manifest
        self._on_disk = context.on_disk
        self._read: dict[tuple[str, bool], list[ContentBlock]] = {}

    @cached_property
    def _real(self) -> Callable[[str], str]:
        return cache(os.path.realpath)

    def blocks(self, named: str, *, is_trajectory: bool = False) -> list[ContentBlock]:
        path = self._context.resolve(named)
        if (path, is_trajectory) not in self._read:
            gaps = typed_gaps(_gaps_about(path, self._manifest.left_out), self._manifest.size_limits)
            blocks: list[ContentBlock] = []
            if reason := self._link_problem(path):
                blocks.append(left_out(path, reason, needed=is_trajectory))
            elif path == EVIDENCE_PATHS["trajectory"] and self._manifest.shared_section:
                # Do not use the host's text if the steps are redacted below, because that may change them.
                blocks += [STAND_IN] if self._manifest.secrets is None else fetch_blocks(self._context)
            elif os.path.exists(self._on_disk(path)):
                blocks += self._trajectory(path) if is_trajectory else self._files(path)
            elif not gaps:
                blocks.append(left_out(path, "there is no such file", needed=is_trajectory))
            if not self._context.sandboxed or self._context.manifest.secrets is not None:
                # Redact before any text is cut, since half of a key would not be recognised.
                hide = environment_redactor().text
                blocks = [replace(block, text=hide(block.text)) for block in blocks]
            self._read[path, is_trajectory] = blocks + [left_out(gap, why) for gap, why in gaps.items()]
        return self._read[path, is_trajectory]

    def _link_problem(self, path: str, target: str | None = None) -> str | None:
        """Returns the reason not to follow a link, or None. `target` is the resolved path, if it is already known.

        Links are checked because the agent may have linked its answer to the reference or to a secret. A sandbox needs
        no check, because it is sent no links.
        """
        context = self._context
        if context.sandboxed or is_under(path, context.folder):
            return None
        area = context.workspace if is_under(path, context.workspace) else "/" + path.split("/")[1]
        target = target or os.path.realpath(path)
        inside = any(is_under(target, self._real(allowed)) for allowed in (area, context.workspace))
        if inside and not is_under(target, self._real(context.folder)):
            return None
        return f"a link that leads out of {area}"

    def _files(self, path: str) -> list[ContentBlock]:
        if not os.path.isdir(self._on_disk(path)):
            return [self._file(path)]
        # The size limits matter only in a verifier. In a sandbox, the host has already applied them.
        entries = list(self._listing(path))
        unread = _past_the_limit(self._on_disk(entry) for entry in entries if isinstance(entry, str))
        # Check each folder for links once, because resolving each file's path would take longer than reading the file.
        # One check is enough, because the listing follows no links.
        real = self._real(path)
        is_plain = cache(lambda folder: not self._link_problem(folder, absolute(f".{folder[len(path) :]}", real)))

        def read(file: str) -> ContentBlock:
            if self._on_disk(file) in unread:
                return left_out(file, SizeLimit.COLLECTED)
            return self._file(file, in_plain_folder=is_plain(file.rpartition("/")[0] or "/"))

        return [read(entry) if isinstance(entry, str) else entry for entry in entries]

    def _listing(self, path: str) -> Iterator[str | ContentBlock]:
        """Yields the path of each file under a folder, and a block for anything that is skipped or empty."""
        unlisted: list[OSError] = []
        remaining = MAX_COLLECTED_FILES
        for on_disk, folders, names in os.walk(self._on_disk(path), onerror=unlisted.append):
            parent = on_disk.removeprefix(self._context.file_root)
            if parent == path and not folders and not names:
                yield ContentBlock(path, f"folder {path!r} is empty")
            if parent.count("/") > MAX_FOLDER_DEPTH:
                yield left_out(parent, SizeLimit.DEPTH)
                folders.clear()
                continue
            for name in sorted(folders):
                if name in TOOL_FOLDERS:
                    yield left_out(f"{parent}/{name}", "a tool's own folder, which the rubric does not name")
                elif os.path.islink(f"{on_disk}/{name}"):
                    yield left_out(f"{parent}/{name}", "a link to a folder")
            folders[:] = sorted(set(folders) - TOOL_FOLDERS)
            files = [f"{parent}/{name}" for name in sorted(names)]
            yield from files[:remaining]
            if len(files) > remaining:
                yield left_out(
                    f"{path}/*", f"the files from {files[remaining]!r} on are {SizeLimit.COLLECTED}", for_size=True
                )
                break
            remaining -= len(files)
        yield from (left_out(error.filename, f"cannot be read: {error.strerror}") for error in unlisted)

    def _file(self, path: str, *, in_plain_folder: bool = False) -> ContentBlock:
        if (not in_plain_folder or os.path.islink(self._on_disk(path))) and (reason := self._link_problem(path)):
            return left_out(path, reason)
        heading = TITLES.get(path) or f"file {path!r}"
        if note := self._manifest.notes.get(path):
            heading += f" ({note})"
        return read_file(path, self._on_disk(path), heading, is_text=path in TITLES)

    def _trajectory(self, path: str) -> list[ContentBlock]:
        from .render_trajectory import other_files, step_blocks

        if os.path.getsize(self._on_disk(path)) > MAX_SHOWN_BYTES:
            return [left_out(path, SizeLimit.SHOWN_FILE, needed=True)]
        try:
            trajectory = read_trajectory(self._on_disk(path))
        except UnreadableFile as error:
            return [left_out(path, f"not a trajectory: {error}", needed=True)]
        images, unseen = self._images(trajectory, path)
        steps = list(step_blocks(trajectory, path))
        gaps = []
        if not self._context.sandboxed:  # For a sandbox, the host has already merged these files and listed the gaps.
            unseen |= dict.fromkeys(other_files(trajectory), "steps that are kept in another file")
            gaps = [left_out(f"{path}#{name[:200]}", reason) for name, reason in unseen.items()]
        return [ContentBlock(path, TRAJECTORY_TITLE), *steps, *images, *gaps]

    def _images(self, trajectory: "Trajectory", file: str) -> tuple[list[ContentBlock], dict[str, str]]:
        """Returns blocks for a trajectory's image files, and the reasons why any images or other media are not shown.

        It also replaces each image in the trajectory's steps with the image's name.
        """
        folder = os.path.dirname(file)
        found: dict[str, ContentBlock] = {}
        images: list[ContentBlock] = []
        excess = set()
        unseen = {}
        for part in trajectory.media():
            if not (named := part.image_path):
                unseen["media"] = NO_OTHER_MEDIA
                continue
            path = absolute(named.replace("\0", ""), folder)
            if path not in found:
                found[path] = self._file(path) if is_under(path, folder) else left_out(path, f"outside {folder}")
                if found[path].image:
                    if len(images) >= MAX_IMAGES:
                        found[path] = left_out(path, SizeLimit.IMAGES_IN_A_CALL)
                        excess.add(path)
                    images.append(found[path])
            if found[path].image:
                part.type, part.text = "text", f"[image {path!r}, which follows the steps]{part.text or ''}"
            elif path not in excess:
                unseen[named] = found[path].left_out or NOT_AN_IMAGE
        return images, unseen


def read_trajectory(path: str) -> "Trajectory":
    """Reads a trajectory file, or raises `UnreadableFile`."""
    from hemra.formats.transcripts.atif import decode_trajectory

    try:
        if not os.path.isfile(path):
            raise UnreadableFile("is not a regular file")
        with open(path, "rb", buffering=0) as file:
            return decode_trajectory(file.readall())[0]
    except OSError as error:
        raise UnreadableFile(f"cannot be read: {error.strerror}") from None


def _past_the_limit(files: Iterable[str]) -> set[str]:
    """Returns the files to skip to stay within the size limit. The largest are skipped, so that source code is kept."""
    sizes = {}
    for file in files:
        with suppress(OSError):
            sizes[file] = os.path.getsize(file)
    ordered = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(sizes[file] for file in ordered)
    return {file for file, total in zip(ordered, totals, strict=True) if total > MAX_COLLECTED_BYTES}


def _gaps_about(path: str, gaps: dict[str, str]) -> dict[str, str]:
    """Returns the left-out paths that equal `path`, contain it or are inside it (`PATH#NAME` for a trajectory)."""
    inside, above = (f"{path.rstrip('/')}/", f"{path}#"), set(lineage(path))
    return {gap: why for gap, why in gaps.items() if gap in above or gap.startswith(inside)}
