"""The frames between the host and a fence."""

import msgspec
from msgspec import Struct

from ...formats.frames import Tunnel

MARK = "HEMRA_VERIFIER"
"""A variable that the verifier has, and nothing that the agent left running does."""


class Raise(Struct, tag=True):
    peers: dict[str, list[str]]
    """The addresses of the task's containers, each with its names."""
    mark: str
    forward: bool


class Raised(Struct, tag=True):
    port: int | None
    problem: str | None = None


class Lower(Struct, tag=True):
    pass


class Lowered(Struct, tag=True):
    tried: list[str]


ToFence = Raise | Lower | Tunnel
FromFence = Raised | Lowered | Tunnel

TO_FENCE = msgspec.msgpack.Decoder[ToFence](ToFence)
FROM_FENCE = msgspec.msgpack.Decoder[FromFence](FromFence)
