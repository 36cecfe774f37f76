"""The messages on a sandbox's one byte stream: a four-byte length, then msgpack.

The host sends `Files` frames and then one `GradeRequest`. The guest sends any number of `ModelCall`s, each
answered by a `ModelReply`, and then one `Verdict`. Before it runs code, it sends `ProcessorWanted` and waits for
`ProcessorGranted`. If the host keeps the trajectory, the guest may send `StepsWanted` and wait for `Steps`.
"""

from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from .verdicts import CriterionResult, EvidenceItem, Failed, Scored

MAX_REQUEST_BYTES = 30 << 20
MAX_GUEST_FRAME_BYTES = 32 << 20
MAX_HOST_FRAME_BYTES = 1 << 30
# Marks where a `SharedSection` goes in a call's body. JSON never holds this byte, so evidence cannot contain it.
SHARED_TEXT = b"\0"

T = TypeVar("T")


class File(Struct, array_like=True):
    """A file to write in the sandbox, at each of its paths."""

    paths: list[str]
    data: bytes
    executable: bool = False


class Files(Struct, tag=True):
    """A batch of files from the host."""

    files: list[File]


class PromptOutline(Struct, frozen=True):
    """The facts that decide whether two prompts about one trial can share a provider's cache. It holds no evidence."""

    account: str
    """The provider's address and the name of the key."""
    model: str
    effort: str | None
    sources: tuple[str, ...]
    """The paths that the prompt shows, in order."""
    max_part_chars: int | None = None


class SharedSection(Struct, frozen=True):
    """A prompt's first section, which the host has rendered once for all of a trial's judges.

    A call's body may have `SHARED_TEXT` in place of the section's JSON string. The host puts the string there before
    the gateway sees the call.
    """

    digest: str
    size: int
    """The length of the JSON string in bytes."""
    characters: int
    """The size of the section's blocks, as a call's budget counts it."""


class EvidenceManifest(Struct):
    """What the engine is told about the evidence, beyond the files themselves."""

    declared: list[str] = []
    """The paths that a model is shown if its rubric names no files."""
    notes: dict[str, str] = {}
    left_out: dict[str, str] = {}
    size_limits: dict[str, str] = {}
    """For each path that was left out because of a size limit: the name of that `SizeLimit`."""
    moved: dict[str, str] = {}
    """Paths that a rubric may name, and where that evidence really is."""
    twins: dict[str, str] = {}
    """Artifacts that are also workspace files. A model is shown only one copy."""
    empty_folders: list[str] = []
    secrets: list[str] | None = None
    """None if the files are redacted. Otherwise, the values from the host's environment that the files contain."""
    shared_with: list[PromptOutline] = []
    """Other judges' prompts that were sent just before this judgment, or that wait for it to end."""
    shared_section: SharedSection | None = None
    """Set if the host has rendered the trajectory. Then the sandbox gets no file of it."""


class GradeRequest(Struct, tag=True):
    """Tells the guest to start grading."""

    rubric: bytes
    """A `RubricGroup`, encoded once for all of a judge's trials."""
    brief: EvidenceManifest
    windows: dict[str, int]
    """The size of each model's context window in tokens, where it is known."""
    token: str = ""
    """The placeholder key that tunnelled requests must carry. It is valid only for this judgment."""
    max_calls: int | None = None
    has_default_memory: bool = False


class ModelCall(Struct, tag=True):
    """The guest's request to a model, which the host passes to the gateway."""

    id: int
    provider: Annotated[str, Meta(max_length=64)]
    path: Annotated[str, Meta(max_length=256)]
    body: bytes
    timeout: Annotated[float, Meta(gt=0, le=86_400)]
    part_calls: Annotated[int, Meta(ge=0)] = 0
    """How many extra calls the judgment needs because its evidence is too long for one call."""


class ModelReply(Struct, tag=True):
    """The gateway's answer to the `ModelCall` with the same id."""

    id: int
    status: int
    body: bytes
    failure: Failed | None = None


class TunnelData(Struct, tag=True):
    """Bytes of an HTTP connection between a program in the sandbox and the gateway, in either direction.

    The guest's first frame with a new number opens the connection. Empty data closes it.
    """

    connection: int
    data: bytes


class ProcessorWanted(Struct, tag=True):
    """The guest is about to run code, and waits for its turn."""


class ProcessorGranted(Struct, tag=True):
    """The guest may run code, until it next calls a model."""


class StepsWanted(Struct, tag=True):
    """The guest asks for steps of the trajectory that the host keeps. None means all of them."""

    numbers: set[int] | None


class Steps(Struct, tag=True):
    """The host's answer to `StepsWanted`."""

    blocks: bytes
    """An encoded list of `ContentBlock`s."""


class Verdict(Struct, tag=True):
    """The guest's last message: the result of grading."""

    outcome: Scored | Failed
    criteria: list[CriterionResult] = []
    evidence: list[EvidenceItem] = []


FromHost = Files | GradeRequest | ModelReply | TunnelData | ProcessorGranted | Steps
FromGuest = ModelCall | TunnelData | ProcessorWanted | StepsWanted | Verdict

FROM_HOST = msgspec.msgpack.Decoder[FromHost](FromHost)
FROM_GUEST = msgspec.msgpack.Decoder[FromGuest](FromGuest)
_ENCODER = msgspec.msgpack.Encoder()


class BadFrame(Exception):
    """The other end broke the protocol."""


def encode_frame(message: Struct) -> bytearray:
    frame = bytearray(4)
    _ENCODER.encode_into(message, frame, 4)
    frame[:4] = (len(frame) - 4).to_bytes(4)
    return frame


class FrameReader(Generic[T]):
    """Splits a stream of bytes into messages. It does no I/O."""

    def __init__(self, decoder: msgspec.msgpack.Decoder[T], limit: int) -> None:
        self._decoder = decoder
        self._limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> T | None:
        if len(self._buffer) < 4:
            return None
        length = int.from_bytes(self._buffer[:4])
        if length > self._limit:
            raise BadFrame(f"a message of {length:,} bytes is over the limit of {self._limit >> 20} MB")
        if len(self._buffer) < 4 + length:
            return None
        if len(self._buffer) == 4 + length:  # Hand over the buffer itself, because a large frame is slow to copy.
            frame, self._buffer = self._buffer, bytearray()
        else:
            frame = self._buffer[: 4 + length]
            del self._buffer[: 4 + length]
        try:
            return self._decoder.decode(memoryview(frame)[4:])
        except (ValueError, RecursionError) as error:
            raise BadFrame(f"a message could not be read: {error}") from None
