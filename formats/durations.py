"""Lengths of time as people type them: 30m, 12h, 7d."""

import re

from .errors import InputError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST_SECONDS = 36_500 * 86_400


def parse_duration(option: str, text: str) -> float:
    """In seconds."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower(), re.A)
    if not match or not 0 < (seconds := float(match[1]) * _UNIT_SECONDS[match[2]]) <= _LONGEST_SECONDS:
        raise InputError(f"{option}: {text!r} is not a length of time; write one like 30m, 12h or 7d")
    return seconds
