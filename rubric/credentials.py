"""Keeps the verifier's keys out of what it writes."""

import os
import re
from typing import Any

from ..formats.secrets import Redactor

_SECRET_NAME = re.compile(r"(API_KEY|_TOKEN|SECRET_ACCESS_KEY|AUTH_JSON)$")


def redactor() -> Redactor:
    return Redactor(value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name))


def without_secrets() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _SECRET_NAME.search(name)}


def redacted(value: Any) -> Any:
    """A copy of JSON's values. Once encoded, a key may be spelt with escapes and so be missed."""
    hide = redactor().text

    def copy(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: copy(inner) for name, inner in part.items()}
        if isinstance(part, list | tuple):
            return [copy(inner) for inner in part]
        return hide(part) if isinstance(part, str) else part

    return copy(value)
