"""A run file: which trials make a run, and which judges apply to them."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from .settings import convert, read_toml


class JudgeUse(Struct, forbid_unknown_fields=True):
    name: str
    datasets: Annotated[list[str], Meta(min_length=1)] | None = None


class RunFile(Struct, forbid_unknown_fields=True):
    jobs: Annotated[list[str], Meta(min_length=1)]
    name: str | None = None
    judge: list[JudgeUse] = []

    def __post_init__(self) -> None:
        if len({use.name for use in self.judge}) < len(self.judge):
            raise ValueError("judge: one is listed twice; keep one table, with all its datasets")


def read_run_file(path: Path) -> RunFile:
    return convert(path, read_toml(path), RunFile)
