"""Converts the arguments that several functions take."""

import os
from collections.abc import Sequence
from pathlib import Path

from hemra.common import defaults
from hemra.store.store import Store

PathLike = str | os.PathLike[str]


def as_list(values: str | Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def as_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def store_at(store: PathLike | None) -> Store:
    return Store(as_path(store or os.environ.get("HEMRA_STORE") or defaults.STORE))
