"""Runs a rubric's Python criteria. Whatever one of them does wrong fails that criterion alone."""

import math
import traceback
from pathlib import Path

from ..formats.errors import InputError
from ..formats.rubric import Checks, Group, Scoring
from ..formats.rubric_rules import check_rules
from ..formats.verdicts import CriterionResult, Failed
from .custom import Check, Registry

Loaded = dict[str, list[Check] | Failed]


def load_checks(root: Group, folder: Path) -> Loaded:
    """Each Python file's checks. Files and folders that turn out to hold none leave the tree."""
    registry = Registry()
    loaded: Loaded = {}
    for node in root.leaves():
        if isinstance(node, Checks):
            try:
                checks = registry.load(folder / node.file)
                (node.scoring or Scoring()).check_weights(check.weight for check in checks)
            except (Exception, SystemExit) as error:
                loaded[node.file] = Failed("crash", f"{node.file}: {_describe(error)}")
                continue
            if checks:
                loaded[node.file] = checks
            elif node.scoring:
                where = f"{folder / node.file}: has a [scoring] table in reward.toml"
                raise InputError(f"{where} but no criteria; add one, or remove the table")
    _prune(root, loaded)
    check_rules(folder, root)
    return loaded


def _prune(group: Group, loaded: Loaded) -> None:
    kept = []
    for node in group.inputs:
        if isinstance(node, Group):
            _prune(node, loaded)
            if not node.inputs and not node.rules:
                continue
        if not isinstance(node, Checks) or node.file in loaded:
            kept.append(node)
    group.inputs = kept


def run_check(node: Checks, check: Check, workspace: Path) -> tuple[CriterionResult, Failed | None]:
    value, raw, reasoning, failure = None, None, "", None
    try:
        result = check.run(workspace)
    except (Exception, SystemExit) as error:
        failure = Failed("crash", f"{node.file}: {check.name}: {_describe(error)}")
    else:
        if isinstance(result, dict):
            reasoning, result = str(result.get("reasoning", "")), result.get("score")
        if isinstance(result, int | float) and math.isfinite(result):
            value = float(result)
            raw = result if isinstance(result, bool) else value
        else:
            failure = Failed("bad_verdict", f"{node.file}: {check.name} gave {repr(result)[:100]}, not a score")
    problem = f"{failure.cause}: {failure.detail}" if failure else None
    identity = (node.path, check.name, check.description, ())
    return CriterionResult(*identity, value, check.weight, raw, reasoning, problem), failure


def _describe(error: BaseException) -> str:
    return traceback.format_exception_only(error)[-1].strip()[:1000]
