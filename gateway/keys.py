"""Reads provider keys from the environment."""

import os
from collections.abc import Iterable

from ..formats.errors import InputError
from ..formats.judge import Judge
from ..formats.providers import PROVIDERS
from ..formats.secrets import Redactor


def read_keys(judges: Iterable[Judge]) -> dict[str, str]:
    """Each key that the judges need, by the name of its variable."""
    keys = {}
    for judge in judges:
        for name in (route.key_name for route in judge.routes if route.key_name):
            keys[name] = value = os.environ.get(name, "").strip()
            where = f"{judge.folder / 'judge.toml'}: model.key: the variable {name}"
            if not value:
                raise InputError(f"{where} is not set; run `export {name}=...` with your key")
            if not value.isascii() or not value.isprintable():
                raise InputError(f"{where} holds characters that no key has; copy the key again")
    return keys


def known_keys(keys: dict[str, str]) -> Redactor:
    """The agent may have printed a provider's key that no judge uses."""
    usual = (os.environ.get(provider.key_variable, "").strip() for provider in PROVIDERS.values())
    return Redactor([*keys.values(), *usual])
