"""HEMRA's jobs as typed functions; the one place that wires the actors up.

`run`, `load` and `compare` are the public ones. They are imported on first use, since every command starts here.
"""

from typing import TYPE_CHECKING

from ..formats.errors import HemraError, InputError

if TYPE_CHECKING:
    from .compared import Compared
    from .notebook import compare, load, run
    from .runs import RunResult

__all__ = ["Compared", "HemraError", "InputError", "RunResult", "compare", "load", "run"]

_HOMES = {"Compared": "compared", "RunResult": "runs", "compare": "notebook", "load": "notebook", "run": "notebook"}

if not TYPE_CHECKING:  # A checker that saw this would accept any name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
