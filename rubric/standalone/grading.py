"""Grades a workspace by one or more rubrics, and writes the files that Harbor reads."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ...formats.errors import InputError
from ...formats.frames import Brief, ModelCall, ModelReply
from ...formats.jev import WINDOW_TOKENS
from ...formats.places import WORKSPACE, absolute, is_under
from ...formats.providers import PROVIDERS
from ...formats.rubric import JEV_PROVIDER, Group, JudgeTable, ModelJudge
from ...formats.rubric_folder import load_rubric
from ...formats.verdicts import Scored
from ..credentials import redacted, redactor
from ..engine import conclude, grade
from ..exhibits import check_references
from ..scene import AgentAccess, Models, Scene
from .details import Details

if TYPE_CHECKING:
    from ..checks import Loaded

T = TypeVar("T")

DETAILS_NAME = "reward-details.json"
OVERRIDES = {"judge": "REWARDKIT_JUDGE", "model": "REWARDKIT_MODEL", "reasoning_effort": "REWARDKIT_REASONING_EFFORT"}


class Limits(NamedTuple):
    """How many of each may run at once; 0 is no limit."""

    checks: int = 8
    calls: int = 8
    agents: int = 2


class Grades(NamedTuple):
    rewards: dict[str, dict[str, float]]
    """By each rubric's folder's name. Empty if anything failed."""
    failures: list[str]

    @property
    def flat(self) -> dict[str, float]:
        """As reward.json has them."""
        return _flatten(self.rewards)


class _Rubric(NamedTuple):
    folder: Path
    root: Group
    loaded: "Loaded | None"


class _NoModels:
    def send(self, call: ModelCall) -> None:
        raise AssertionError("no judge of this rubric calls a model")

    def receive(self) -> ModelReply:
        raise AssertionError("no call was sent")


def grade_folders(
    folders: Sequence[Path],
    workspace: Path | None,
    output: Path,
    limits: Limits,
    warn: Callable[[str], None],
    *,
    yolo: bool,
) -> Grades:
    """Raises `InputError` before any judge is paid for."""
    output = output.absolute()
    grades = None
    try:
        grades = _grade(folders, workspace, output, limits, warn, yolo)
    finally:
        if grades is None or grades.failures:
            _withdraw(output)
    return grades


def _grade(
    folders: Sequence[Path],
    workspace: Path | None,
    output: Path,
    limits: Limits,
    warn: Callable[[str], None],
    yolo: bool,
) -> Grades:
    place = os.path.abspath(workspace or WORKSPACE)
    _clear(output)
    if workspace and not workspace.is_dir():
        raise InputError(f"--workspace: {workspace} is not a folder; name the one that holds the agent's work")
    labels = [Path(os.path.abspath(folder)).name for folder in folders]
    if len(set(labels)) < len(labels):
        raise InputError("two of the rubrics' folders have one name, so their rewards would too; rename one")
    rubrics = [_load(Path(os.path.abspath(folder)), warn) for folder in folders]
    if not os.path.isdir(place) and any(one.root.runs_code for one in rubrics):
        warn(f"there is no {place}; if the agent worked elsewhere, name that folder with --workspace")
    judges = [(str(one.folder / judge.file), judge) for one in rubrics for judge in one.root.model_judges]
    models = _models([(file, judge) for file, judge in judges if judge.settings.kind != "agent"])
    agents = _agents([(file, judge) for file, judge in judges if judge.settings.kind == "agent"], place, yolo)
    windows = {model: WINDOW_TOKENS for _, judge in judges if judge.settings.kind == "jev" for model in judge.voters}
    brief = Brief(moved=_named_from_here(judges, place, workspace_first=workspace is not None))
    scene = Scene("", place, brief, windows, models, agents, sandboxed=False)
    scene = scene._replace(checks_at_once=limits.checks, calls_at_once=limits.calls, agents_at_once=limits.agents)
    for folder, root, _ in rubrics:
        check_references(root, scene._replace(folder=str(folder)))
    grades = Grades({}, [])
    details = {}
    for label, (folder, root, loaded) in zip(labels, rubrics, strict=True):
        graded = grade(root, scene._replace(folder=str(folder)), loaded)
        details[label] = Details(graded, partial(_keep_log, output.parent)).of(root)
        for name, file in graded.items():
            grades.failures.extend(
                dict.fromkeys(f"{folder / name}: {one.cause}: {one.detail}" for one in file.failures)
            )
            for one in file.criteria:
                if not 0 <= (one.value or 0) <= 1:
                    warn(f"{folder / name}: {one.name} gave {one.value}, which is outside 0 to 1 and counts as it is")
        if isinstance(outcome := conclude(root, graded).outcome, Scored):
            grades.rewards[label] = outcome.rewards
    _clear(output)
    with _writing(output):
        output.with_name(DETAILS_NAME).write_text(json.dumps(redacted(_flatten(details)), indent=2))
        if grades.failures:
            return Grades({}, redacted(grades.failures))
        output.write_text(json.dumps(grades.flat, indent=2))
    return grades


def _flatten(rubrics: dict[str, dict[str, T]]) -> dict[str, T]:
    several = len(rubrics) > 1
    return {f"{label}/" * several + name: value for label, named in rubrics.items() for name, value in named.items()}


def _clear(output: Path) -> None:
    """What an earlier run, the agent or one of its commands left here must never pass for this run's result."""
    with _writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        for file in (output, output.with_name(DETAILS_NAME)):
            if output.parent != Path("/dev"):
                file.unlink(missing_ok=True)
        if not os.access(output.parent, os.W_OK):
            raise PermissionError(0, "its folder is not writable")


def _withdraw(output: Path) -> None:
    """Harbor reads reward.txt where there is no reward.json. Beside another output, that file is the task's own."""
    fallback = [output.with_name("reward.txt")] if output.name == "reward.json" else []
    if output.parent != Path("/dev"):
        for file in (output, *fallback):
            with suppress(OSError):
                file.unlink()


@contextmanager
def _writing(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"--output: {output} cannot be written: {error.strerror}; name another file") from None


def _load(folder: Path, warn: Callable[[str], None]) -> _Rubric:
    root = load_rubric(folder, {key: os.environ[name] for key, name in OVERRIDES.items() if os.environ.get(name)})
    for judge in root.model_judges:
        if judge.settings.kind == "jev" and not judge.settings.model:
            default = os.environ.get("TYPESAFE_DEFAULT_MODEL") or PROVIDERS[JEV_PROVIDER].example_model
            judge.settings.model = f"{JEV_PROVIDER}/{default}"
    if not root.has_python:
        return _Rubric(folder, root, None)
    from ..checks import load_checks

    loaded = load_checks(root, str(folder))
    for warning in loaded.warnings:
        warn(warning)
    return _Rubric(folder, root, loaded)


def _named_from_here(judges: list[tuple[str, ModelJudge]], workspace: str, *, workspace_first: bool) -> dict[str, str]:
    """rewardkit starts a relative path in the current folder, and a HEMRA judge in the workspace. Both are tried."""
    named = {path for _, judge in judges for path in judge.named_paths if not os.path.isabs(path)}
    here = {absolute(path, workspace): os.path.abspath(path) for path in named if os.path.lexists(path)}
    return {usual: path for usual, path in here.items() if not (workspace_first and os.path.lexists(usual))}


def _models(judges: list[tuple[str, ModelJudge]]) -> Models:
    if not judges:
        return _NoModels()
    from .direct import DirectModels  # HTTP and TLS are a fifth of a short run's time.

    return DirectModels(judges)


def _agents(
    judges: list[tuple[str, ModelJudge]], workspace: str, yolo: bool
) -> Callable[[JudgeTable], AgentAccess] | None:
    if not judges:
        return None
    from .agent_programs import find_agent

    several_runs = sum(judge.calls for _, judge in judges) > 1
    for file, judge in judges:
        settings = judge.settings
        if several_runs and not settings.isolated and not yolo:
            problem = "this agent can change the workspace while other agent runs read it"
            raise InputError(f"{file}: judge.isolated: {problem}; set isolated = true, or pass --yolo")
        if settings.isolated and not is_under(absolute(settings.cwd or ".", workspace), workspace):
            raise InputError(f"{file}: judge.cwd: outside {workspace}, which alone is copied; name a folder in it")
    found: dict[tuple[str, str | None], AgentAccess] = {}
    for file, judge in judges:
        if (release := (judge.settings.judge, judge.settings.version)) not in found:
            try:
                found[release] = find_agent(judge.settings)
            except InputError as error:
                raise InputError(f"{file}: {error}") from None
    return lambda settings: found[settings.judge, settings.version]


def _keep_log(beside: Path, judge: ModelJudge, log: bytes) -> str | None:
    name = re.sub(r"[^\w-]", "_", judge.path, flags=re.A)[:100]
    file = Path(os.environ.get("REWARDKIT_LOG_DIR") or beside)
    file /= f"trajectory.{judge.settings.judge}.{name}.{os.urandom(8).hex()}.jsonl"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(redactor().data(log))
    except OSError:
        return None
    return str(file)
