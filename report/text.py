"""Keeps what models and agents wrote as text, wherever it is shown."""

import re

# Control characters, and the marks that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def terminal_text(text: str) -> str:
    """Shows an escape sequence instead of obeying it."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def spreadsheet_cell(value: object) -> object:
    """Numbers stay numbers; text that a spreadsheet would run gets the apostrophe that makes it text."""
    if not isinstance(value, str):
        return value
    text = terminal_text(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
