"""Tries a judge on a sample attempt, through the real sandbox and gateway, and names the step that fails."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from ..formats.errors import InputError
from ..formats.judge import Judge
from ..gateway.keys import read_keys
from ..report.export import JudgmentExport
from ..sandbox.choice import Choice, NoSandbox
from ..store.folder import Store
from .judges import JUDGES, find_judge
from .results import trial_detail
from .runs import SILENT, Observer, RunOptions, run
from .sample_trials import SampleAttempt, write_sample_trial

STEPS = ("settings", "key", "sandbox", "evidence", "provider", "verdict")

_SAMPLE = SampleAttempt(
    "sample",
    "A tank holds 240 litres and loses 15 litres an hour. After how many hours is it a quarter full?",
    "A quarter of 240 litres is 60, so 180 litres must drain. At 15 an hour that takes 180 / 15 = 12 hours.",
    reward=1.0,
)
_STEP_OF_CAUSE = {
    "sandbox": "sandbox",
    "not_recorded": "evidence",
    **dict.fromkeys(("timeout", "quota", "policy", "too_long", "provider_error", "provider_rejected"), "provider"),
}


class Step(Struct):
    name: str
    ok: bool
    detail: str


class CheckResult(Struct):
    judge: str
    steps: list[Step]
    """Up to the first that failed."""
    bad_input: bool = False
    judgment: JudgmentExport | None = None

    @property
    def ok(self) -> bool:
        return self.steps[-1].ok


def check_judge(
    store: Store, name: str, sandbox: Choice = "auto", folder: Path = JUDGES, observer: Observer = SILENT
) -> CheckResult:
    """Its calls are recorded like any others, in a store of their own inside `store`."""
    passed: dict[str, str] = {}

    def failed(step: str, problem: object, *, bad_input: bool = False) -> CheckResult:
        before = [Step(name, True, passed[name]) for name in STEPS[: STEPS.index(step)] if name in passed]
        return CheckResult(name, [*before, Step(step, False, str(problem))], bad_input)

    try:
        judge = find_judge(name, [folder])
        passed["settings"] = f"{judge.folder} is a valid judge"
        keys = read_keys([judge])
        passed["key"] = f"{', '.join(keys)} is set" if keys else "none is needed"
    except InputError as error:
        return failed("key" if passed else "settings", error, bad_input=True)
    try:
        kind, outcome = _judge_sample(Store(store.root / "checks"), judge, sandbox, observer)
    except NoSandbox as error:
        return failed("sandbox", error, bad_input=True)
    passed["sandbox"] = f"a {kind} sandbox started"
    passed["evidence"] = f"the sample supplied {', '.join(judge.reads)}"
    if isinstance(outcome, str):
        return failed("provider", outcome)
    passed["provider"] = f"{outcome.calls} call(s) to {', '.join(judge.models)}" if judge.models else "none is used"
    if outcome.cause:
        result = failed(_STEP_OF_CAUSE.get(outcome.cause, "verdict"), f"{outcome.cause}: {outcome.detail}")
    else:
        passed["verdict"] = ", ".join(f"{key} {value:g}" for key, value in outcome.rewards.items())
        result = CheckResult(name, [Step(step, True, passed[step]) for step in STEPS])
    result.judgment = outcome
    return result


def _judge_sample(store: Store, judge: Judge, sandbox: Choice, observer: Observer) -> tuple[str, JudgmentExport | str]:
    """The kind of sandbox, and the judgment or why the provider stopped it."""
    name = f"{judge.name}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    with tempfile.TemporaryDirectory(prefix="hemra-check-") as job:
        write_sample_trial(Path(job), _SAMPLE)
        result = run(
            store,
            [Path(job)],
            name=name,
            judges=[judge.name],
            judges_folder=judge.folder.parent,
            options=RunOptions(sandbox),
            observer=observer,
        )
    if result.interrupted:
        raise KeyboardInterrupt
    outcome = result.stopped or trial_detail(store, name, _SAMPLE.task).trial.judges[judge.name]
    return result.sandboxes[judge.name], outcome
