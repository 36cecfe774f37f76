"""The program inside a sandbox: it receives files and a request, grades, and sends the verdict."""

import os
from collections.abc import Callable

import msgspec

from hemra.common.errors import InputError
from hemra.common.sandbox_paths import RUBRIC, WORKSPACE
from hemra.common.sandbox_protocol import File, Files, GradeRequest, Verdict
from hemra.common.secrets.redaction import add_known_secrets
from hemra.common.verdicts import Failed
from hemra.formats.rewardkit.tree import RubricGroup
from hemra.rubric.context import GradingContext
from hemra.rubric.engine import conclude, grade

from .host_stream import HostStream

_RUBRIC = msgspec.msgpack.Decoder(RubricGroup)


def serve(inward: int, outward: int, file_root: str = "") -> None:
    """Runs one judgment. The host must write first, since Docker loses output that arrives with its HTTP headers.

    `file_root` is the folder that stands for `/`, in a sandbox that has no file system of its own.
    """
    host = HostStream(inward, outward)
    send: Callable[[Verdict], None] = host.send
    try:
        request = _receive_files(host, file_root)
        add_known_secrets(request.brief.secrets or ())
        root = _RUBRIC.decode(request.rubric)
        context = GradingContext(
            RUBRIC,
            WORKSPACE,
            request.brief,
            request.windows,
            host,
            max_calls=request.max_calls,
            file_root=file_root,
            has_default_memory=request.has_default_memory,
            fetch_steps=host.fetch_steps,
        )
        os.chdir(context.on_disk(WORKSPACE))
        if root.runs_code:
            from .with_code import SharedStream, judge_with_code

            shared = SharedStream(host)
            send = shared.send
            context = context._replace(models=shared, wait_for_processor=shared.wait_for_processor)
            send(judge_with_code(root, context, shared.forwarder.port, request.token))
        else:
            send(conclude(root, grade(root, context)))
    except MemoryError:
        send(Verdict(Failed("crash", "out of memory; raise memory_mb in judge.toml")))
    except InputError as error:
        send(Verdict(Failed("crash", str(error))))
    except Exception as error:
        # Report a bug or a full disk in the verdict, because nothing else leaves the sandbox.
        send(Verdict(Failed("crash", f"{type(error).__name__}: {ascii(str(error))[1:-1]}")))


def _receive_files(host: HostStream, file_root: str) -> GradeRequest:
    folders: set[str] = set()
    while isinstance(message := host.next_message(), Files):
        for file in message.files:
            for path in file.paths:
                _write(file_root + path, file, folders)
    assert isinstance(message, GradeRequest)
    for path in (WORKSPACE, *message.brief.declared, *message.brief.empty_folders):
        if not os.path.lexists(file_root + path):
            os.makedirs(file_root + path)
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
