"""Copies the agent's working directory out of its container, laid out as Harbor lays out artifacts."""

import io
import os
import posixpath
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import docker
import msgspec
from docker.errors import NotFound

from ..formats.harbor import ManifestEntry
from ..formats.places import WORKSPACE, can_hold_evidence
from ..formats.secrets import Redactor
from ..formats.trial_folder import MAX_FILE_BYTES, printable
from .artifacts import MAX_COLLECTED_BYTES, MAX_COLLECTED_FILES

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_ADDED = 1
_NOT_WORK = ("/logs", "/solution", "/installed-agent", "/tmp", "/.dockerenv")


def copy_workspace(
    client: docker.APIClient, container: str, workdir: str | None, artifacts: Path, redactor: Redactor
) -> None:
    """Blocks. The manifest comes last, so that half a copy reads as none."""
    shutil.rmtree(artifacts, ignore_errors=True)
    copy = _Copy(artifacts / WORKSPACE[1:], redactor)
    workdir = posixpath.normpath(workdir or client.inspect_container(container)["Config"]["WorkingDir"] or "/")
    for source, place in _sources(client, container, workdir).items():
        with suppress(NotFound):  # The agent may have removed it.
            copy.extract(client.get_archive(container, source)[0], place)
    copy.make_links()
    entry = ManifestEntry(WORKSPACE, f"artifacts{WORKSPACE}", "ok", exclude=copy.left_out)
    (artifacts / "manifest.json").write_bytes(msgspec.json.encode([entry]))


def _sources(client: docker.APIClient, container: str, workdir: str) -> dict[str, str]:
    """Each path in the container, and its place in the copy. An agent that works in `/` left /app, and
    whatever it added beside the system's folders."""
    if workdir != "/":
        return {f"{workdir}/.": ""}
    added = (change["Path"] for change in client.diff(container) or () if change["Kind"] == _ADDED)
    tops = [path for path in added if path.count("/") == 1 and can_hold_evidence(f"{path}/file")]
    return {path: path[1:] for path in tops if path not in (*_NOT_WORK, WORKSPACE)} | {f"{WORKSPACE}/.": ""}


class _Copy:
    def __init__(self, root: Path, redactor: Redactor) -> None:
        root.mkdir(parents=True)
        self.left_out: list[str] = []
        self._root = root
        self._redactor = redactor
        self._links: dict[Path, str] = {}
        self._bytes_left = MAX_COLLECTED_BYTES
        self._files_left = MAX_COLLECTED_FILES

    def extract(self, chunks: Iterator[bytes], place: str) -> None:
        with tarfile.open(fileobj=io.BufferedReader(_Chunks(chunks)), mode="r|") as archive:
            for member in archive:
                name = self._name(member.name, place)
                if self._files_left == 0:
                    self.left_out.append(f"{printable(name)} and all after it")
                    return
                if not member.isdir() and not self._keep(archive, member, name, place):
                    self.left_out.append(printable(name))

    def make_links(self) -> None:
        """Last, so that nothing is ever written through one."""
        for path, target in self._links.items():
            with suppress(OSError):
                if path.parent.resolve().is_relative_to(self._root.resolve()):
                    path.symlink_to(target)

    def _name(self, archived: str, place: str) -> str:
        """An archive's names begin with that of what was asked for."""
        inside = posixpath.normpath(f"/{place}/{archived.partition('/')[2]}").lstrip("/")
        return self._redactor.text(inside)

    def _keep(self, archive: tarfile.TarFile, member: tarfile.TarInfo, name: str, place: str) -> bool:
        path = self._root / name
        self._files_left -= 1
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                self._links[path] = member.linkname
            elif member.islnk():
                os.link(self._root / self._name(member.linkname, place), path)
            elif member.size <= min(self._bytes_left, MAX_FILE_BYTES) and (file := archive.extractfile(member)):
                self._bytes_left -= member.size
                path.write_bytes(self._redactor.data(file.read()))
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
            else:
                return False
        except OSError:
            return False
        return True


class _Chunks(io.RawIOBase):
    """The SDK gives an archive in pieces, and tarfile wants a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        size = min(len(view := memoryview(buffer)), len(self._unread))
        view[:size], self._unread = self._unread[:size], self._unread[size:]
        return size
