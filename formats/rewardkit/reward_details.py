"""rewardkit's reward-details.json: what the task's own judges said.

A task's own verifier may write a file of that name too, with an `error` that describes the agent's mistake. So an error
is a failure of the grading only if the details come from a rubric, or name a judge.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from hemra.common.lenient_json import UnreadableFile, decode_json
from hemra.common.verdicts import Citation, CriterionResult, Raw, Vote
from hemra.formats.old_gaps import names_a_size_limit

_REWARDKIT_KINDS = ("llm", "agent", "jev", "programmatic", "group")
# Details that give no engine version count as this one. `hemra grade` 0.4.0 had its prompts, and wrote no version.
_ASSUMED_ENGINE_VERSION = 2
# Shows that details which cannot be parsed came from a judge. A list of criteria also counts, because a truncated file
# might end before the `judge` key.
_SIGN_OF_A_JUDGE = re.compile(
    rb'"(?:judge\w*"\s*:\s*["{]|kind"\s*:\s*"(?:llm|agent|jev)")|:\s*\{[^{]*"criteria"\s*:\s*\['
)
_ERROR = re.compile(rb'"(?:judge_)?error"\s*:\s*"((?:[^"\\]|\\.){1,500})')


class _Judge(Struct, gc=False):
    model: str | None = None
    agent: str | None = None
    guard: Any = None


class _Answer(Struct, gc=False):
    value: float | bool | None = None
    raw: Any = None
    reasoning: str | None = None
    error: Any = None
    judge_error: Any = None

    @property
    def problem(self) -> str | None:
        problem = self.error or self.judge_error
        return str(problem) if problem else None

    def number(self, error: str | None) -> float | None:
        """Returns the value, or None after an error. After an error rewardkit writes 0.0, which is not a real score."""
        return None if error or self.value is None else float(self.value)


class _Vote(_Answer):
    judge: _Judge | str | None = None


class _Criterion(_Answer):
    name: str = ""
    description: str | None = None
    weight: float = 1.0
    model: str | None = None
    votes: list[_Vote] | None = None
    samples: list[Any] | None = None
    citations: Any = None
    agreement: float | None = None


class _Guard(Struct):
    flagged: bool | None = None
    error: Any = None


class _Component(Struct):
    name: str
    detail: "_Detail | list[_Detail]"


class _Detail(Struct, gc=False):
    kind: str | None = None
    criteria: list[_Criterion] | None = None
    components: list[_Component] | None = None
    judge: _Judge | str | None = None
    guard: _Guard | None = None
    error: Any = None
    judge_error: Any = None
    cut_evidence: Any = None
    warnings: Any = None
    hemra_engine_version: Any = None

    def with_engine_version(self, models: tuple[str, ...]) -> tuple[str, ...]:
        """Adds the engine version to the models' names, so that scores from different prompts do not pair.

        The assumed version is not added, because stored criteria and labels have the plain names.
        """
        if self.hemra_engine_version in (None, _ASSUMED_ENGINE_VERSION):
            return models
        return tuple(f"{model} (engine version {self.hemra_engine_version})" for model in models)

    @property
    def is_on_cut_evidence(self) -> bool:
        """Whether the judge saw cut evidence. `hemra grade` 0.3.0 reported that only in its warnings."""
        if self.cut_evidence is not None:
            return self.cut_evidence is True
        warnings = self.warnings if self.is_from_a_rubric and isinstance(self.warnings, list) else []
        return any(names_a_size_limit(str(warning)) for warning in warnings)

    @property
    def is_from_a_rubric(self) -> bool:
        return bool(self.kind in _REWARDKIT_KINDS or self.judge or self.judge_error)


def parse_details(raw: bytes, prefix: str = "") -> tuple[list[CriterionResult], list[str]]:
    """Returns every criterion, and a problem for each dimension that could not be read."""
    criteria: list[CriterionResult] = []
    problems: list[str] = []
    try:
        dimensions, _ = decode_json(raw, dict[str, msgspec.Raw])
    except UnreadableFile as error:
        return _failure_in(raw, prefix), [str(error)]
    unread = {}
    for name, dimension in dimensions.items():
        try:
            criteria += list(_flatten(prefix + name, _DIMENSION.decode(dimension)))
        except (ValueError, RecursionError) as error:
            problems.append(f"has an unexpected shape under {name!r}: {error}")
            unread[name] = dimension
    if unread and not any(criterion.error for criterion in criteria):
        criteria += _failure_in(msgspec.json.encode(unread), prefix)
    return criteria, problems


def _failure_in(unread: bytes, prefix: str) -> list[CriterionResult]:
    """Searches unreadable details for a judge's error. If there is none, the reward stays valid."""
    if not (found := _ERROR.search(unread)) or not _SIGN_OF_A_JUDGE.search(unread):
        return []
    error = found[1].decode(errors="replace")
    return [CriterionResult(f"{prefix}reward-details.json", "unreadable", "", (), None, 1.0, error=error)]


_DIMENSION = msgspec.json.Decoder[_Detail | list[_Detail]](_Detail | list[_Detail])


def _flatten(path: str, details: _Detail | list[_Detail]) -> Iterator[CriterionResult]:
    for detail in details if isinstance(details, list) else [details]:
        for component in detail.components or ():
            yield from _flatten(f"{path}/{component.name}", component.detail)
        judge = _model(detail.judge) or ("jev" if detail.kind == "jev" else None)
        results = [_criterion(path, detail, judge, criterion) for criterion in detail.criteria or ()]
        yield from results
        problem = detail.is_from_a_rubric and (detail.error or detail.judge_error or _missed_penalty(detail))
        if not problem and detail.criteria is None and detail.components is None:
            raise ValueError("it lists neither criteria nor components")
        if problem and not any(result.error for result in results):
            yield _criterion(path, detail, judge, _Criterion(name=path.rpartition("/")[2], error=problem))


def _missed_penalty(detail: _Detail) -> str | None:
    """Returns an error if a guard with `penalize` could not run.

    Such a guard might have set the score to zero. rewardkit keeps the score in that case, but HEMRA does not.
    """
    penalises = isinstance(detail.judge, _Judge) and detail.judge.guard == "penalize"
    return f"guard: {detail.guard.error}" if penalises and detail.guard and detail.guard.error else None


def _criterion(path: str, detail: _Detail, judge: str | None, criterion: _Criterion) -> CriterionResult:
    # Prefer `criterion.model`. With JEV it names the model that really answered, while `judge` might be only an alias
    # or "jev".
    model = criterion.model or judge
    models: tuple[str, ...] = (model,) if model else ()
    is_judged = detail.is_from_a_rubric or criterion.model or criterion.judge_error or criterion.votes
    error, note = (criterion.problem, None) if is_judged else (None, criterion.problem)
    votes: tuple[Vote, ...] = ()
    if criterion.votes or (is_judged and criterion.samples):
        votes = _votes(criterion, model)
        models = tuple(sorted({vote.model for vote in votes if vote.model})) or models
        answered = sum(vote.error is None for vote in votes)
        if not error and answered * 2 <= len(votes):
            error = f"only {answered} of {len(votes)} votes were cast"
    return CriterionResult(
        path=path,
        name=criterion.name,
        description=criterion.description or "",
        models=detail.with_engine_version(models),
        value=criterion.number(error),
        weight=criterion.weight,
        raw=_scalar(criterion.raw),
        reasoning=criterion.reasoning or note or "",
        error=error,
        votes=votes,
        agreement=criterion.agreement,
        flagged=detail.guard.flagged if detail.guard else None,
        cut=detail.is_on_cut_evidence or None,
        citations=_citations(criterion.citations) if criterion.citations else (),
    )


def _citations(written: Any) -> tuple[Citation, ...]:
    """Reads the citations that `hemra grade` writes. Another tool's data under the same key is ignored."""
    try:
        citations = msgspec.convert(written, tuple[Citation, ...])
    except msgspec.ValidationError:
        return ()
    return tuple(one for one in citations if one.found is not None and 0 <= (one.step or 0) < 1 << 63)


def _votes(criterion: _Criterion, model: str | None) -> tuple[Vote, ...]:
    """Returns a panel's votes, or else one judge's samples. For samples, rewardkit keeps only the answers."""
    if criterion.votes:
        return tuple(
            Vote(_model(vote.judge), vote.number(vote.problem), _scalar(vote.raw), vote.reasoning or "", vote.problem)
            for vote in criterion.votes
        )
    samples = criterion.samples or ()
    return tuple(Vote(model, None, _scalar(one), error="no answer" if one is None else None) for one in samples)


def _model(judge: _Judge | str | None) -> str | None:
    if isinstance(judge, _Judge):
        return f"{judge.agent}:{judge.model}" if judge.agent and judge.model else judge.agent or judge.model
    return judge


def _scalar(raw: Any) -> Raw:
    if raw is None or isinstance(raw, (bool, str, float)) or (isinstance(raw, int) and abs(raw) < 1 << 63):
        return raw
    return msgspec.json.encode(raw).decode()
