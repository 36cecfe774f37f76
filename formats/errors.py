"""Errors that are the user's to fix, and so are shown without a traceback."""

from collections.abc import Iterable
from typing import TypeVar

E = TypeVar("E", bound=BaseException)


class HemraError(Exception):
    """Something outside HEMRA went wrong; the message says what, and what to do."""


class InputError(HemraError):
    """Bad usage, settings or input. The message names the file, the key and the fix."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known ones."""
    import difflib  # Only on the error path: every Docker sandbox pays for this module's imports.

    names = sorted(known)
    if not names:
        return "there are none"
    if near := difflib.get_close_matches(name.lower(), names, n=3):
        return f"did you mean {' or '.join(map(repr, near))}?"
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"use one of {', '.join(map(repr, names[:20]))}{more}"


def first_of(group: BaseExceptionGroup[E]) -> E:
    """Task groups wrap what they raise, once for each level."""
    first = group.exceptions[0]
    return first_of(first) if isinstance(first, BaseExceptionGroup) else first
