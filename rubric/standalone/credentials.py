"""Keeps the verifier's keys out of what it writes."""

import os
import re

from ...formats.secrets import Redactor

_SECRET_NAME = re.compile(r"(API_KEY|_TOKEN|SECRET_ACCESS_KEY|AUTH_JSON)$")


def redactor() -> Redactor:
    return Redactor(value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name))


def without_secrets() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _SECRET_NAME.search(name)}
