"""HEMRA's Python interface: `run`, `load`, `compare`, `history`, `search` and `discover`.

These functions are imported on first use, because commands import this package too and must start quickly.
"""

from typing import TYPE_CHECKING

from hemra.common.errors import HemraError, InputError

if TYPE_CHECKING:
    from hemra.api.runner.options import RunResult

    from .compared import Compared
    from .functions.comparing import compare, history
    from .functions.judging import discover, run
    from .functions.load import load
    from .functions.search import search

__all__ = [
    "Compared",
    "HemraError",
    "InputError",
    "RunResult",
    "compare",
    "discover",
    "history",
    "load",
    "run",
    "search",
]

_MODULES = {
    "Compared": "compared",
    "RunResult": "runner.options",
    "compare": "functions.comparing",
    "discover": "functions.judging",
    "history": "functions.comparing",
    "load": "functions.load",
    "run": "functions.judging",
    "search": "functions.search",
}

if not TYPE_CHECKING:  # Hide this function from type checkers, or they would accept any name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
