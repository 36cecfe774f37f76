"""The program inside a sandbox: receives files and a job on its stream, grades, and sends the verdict."""

import os

import msgspec

from ..formats.errors import InputError
from ..formats.frames import (
    FROM_HOST,
    MAX_HOST_FRAME_BYTES,
    File,
    Files,
    FrameReader,
    FromGuest,
    FromHost,
    Job,
    ModelReply,
    Verdict,
    encode_frame,
)
from ..formats.places import RUBRIC, WORKSPACE
from ..formats.rubric import Group
from ..formats.verdicts import Failed
from .engine import grade

_RUBRIC = msgspec.msgpack.Decoder(Group)


class Host:
    """The guest's end of the stream."""

    def __init__(self, inward: int, outward: int) -> None:
        self._inward = inward
        self._outward = outward
        self._frames = FrameReader(FROM_HOST, MAX_HOST_FRAME_BYTES)

    def send(self, call: FromGuest) -> None:
        unsent = memoryview(encode_frame(call))
        while unsent:
            unsent = unsent[os.write(self._outward, unsent) :]

    def receive(self) -> ModelReply:
        reply = self.next_message()
        assert isinstance(reply, ModelReply)
        return reply

    def next_message(self) -> FromHost:
        while (message := self._frames.next()) is None:
            if not (data := os.read(self._inward, 1 << 16)):
                raise SystemExit("the host has gone")
            self._frames.feed(data)
        return message


def serve(inward: int, outward: int) -> None:
    """Judge once. It is silent until the host speaks: Docker loses output that comes with its headers."""
    host = Host(inward, outward)
    try:
        job = _unpack(host)
        os.chdir(WORKSPACE)
        host.send(grade(_RUBRIC.decode(job.rubric), RUBRIC, WORKSPACE, job.brief, job.windows, host))
    except MemoryError:
        host.send(Verdict(Failed("crash", "out of memory; raise memory_mb in judge.toml")))
    except InputError as error:
        host.send(Verdict(Failed("crash", str(error))))
    except Exception as error:
        # Nothing else leaves the sandbox, so this is the only trace of a bug or a full disk.
        host.send(Verdict(Failed("crash", f"{type(error).__name__}: {ascii(str(error))[1:-1]}")))


def _unpack(host: Host) -> Job:
    folders: set[str] = set()
    while isinstance(message := host.next_message(), Files):
        for file in message.files:
            for path in file.paths:
                _write(path, file, folders)
    assert isinstance(message, Job)
    for path in message.brief.declared:
        if not os.path.lexists(path):
            os.makedirs(path)
    return message


def _write(path: str, file: File, folders: set[str]) -> None:
    folder = path.rpartition("/")[0]
    if folder not in folders:
        os.makedirs(folder, exist_ok=True)
        folders.add(folder)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755 if file.executable else 0o644)
    unwritten = memoryview(file.data)
    while unwritten:
        unwritten = unwritten[os.write(descriptor, unwritten) :]
    os.close(descriptor)
