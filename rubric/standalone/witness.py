"""Has a verifier's fence witness that the grading came to its own end. Graded code that kills every process of
`hemra grade` can leave any file behind, but it cannot finish this message."""

import os
from collections.abc import Callable
from contextlib import suppress

MARK = "HEMRA_VERIFIER"
"""A variable that a fenced verifier has, and nothing that the agent left running does."""
ENDED = b"."


def address(mark: str) -> str:
    """In Linux's abstract namespace, which belongs to the network that the fence shares."""
    return f"\0hemra-{mark}"


def call_witness() -> Callable[[], None]:
    """Gives what tells it of the end. Only this process can, and not one forked from it."""
    if not (mark := os.environ.get(MARK)):
        return lambda: None
    import socket

    line = socket.socket(socket.AF_UNIX)
    os.register_at_fork(after_in_child=line.close)
    with suppress(OSError):
        line.connect(address(mark))

    def tell() -> None:
        with suppress(OSError), line:
            line.send(ENDED)

    return tell
