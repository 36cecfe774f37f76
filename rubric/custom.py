"""Criteria written in Python: loads a rubric's files and collects the checks that they register."""

import inspect
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Check(NamedTuple):
    name: str
    description: str
    weight: float
    run: Callable[[Path], Any]


class Registry:
    """Stands in for the `rewardkit` module while one rubric's files load."""

    def __init__(self) -> None:
        self._checks: list[Check] = []
        self._automatic: list[Function] = []
        self._called: set[Function] = set()
        self._module = types.ModuleType("rewardkit")
        vars(self._module).update(criterion=self._criterion, criteria=self._module)

    def load(self, file: Path) -> list[Check]:
        self._checks, self._automatic = [], []
        module = types.ModuleType(f"hemra_checks_{len(sys.modules)}_{file.stem}")
        module.__file__ = str(file)
        sys.modules.update({"rewardkit": self._module, module.__name__: module})
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
        for register in self._automatic:
            if register not in self._called:
                register()
        return self._checks

    def _criterion(
        self, function: Function | None = None, *, description: str | None = None, shared: bool = False
    ) -> Function:
        if function is None:
            return lambda function: self._criterion(function, description=description, shared=shared)
        signature = inspect.signature(function)

        def register(*args: Any, weight: float = 1.0, name: str | None = None, **kwargs: Any) -> None:
            bound = signature.bind(None, *args, **kwargs)
            bound.apply_defaults()
            text = description.format(**bound.arguments) if description else function.__name__
            label = name or ":".join([function.__name__, *map(str, args[:1])])
            self._called.add(register)
            self._checks.append(Check(label, text, weight, lambda place: function(place, *args, **kwargs)))

        setattr(self._module, function.__name__, register)
        if len(signature.parameters) == 1 and not shared:
            self._automatic.append(register)
        return register
