"""Builds the contents of reward-details.json in rewardkit's format. A missing score is null."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from hemra.common.verdicts import CriterionResult, Vote
from hemra.formats.cut_evidence import has_cut
from hemra.formats.engine_version import ENGINE_VERSION
from hemra.formats.rewardkit.schema import Criterion, RewardRule
from hemra.formats.rewardkit.tree import CriteriaFile, PythonChecksFile, RubricGroup
from hemra.rubric.content.truncate import merge_evidence
from hemra.rubric.scoring import FileResult, group_score

Detail = dict[str, Any]
KeepLog = Callable[[CriteriaFile, bytes], str | None]
"""Saves what an agent printed, and returns the file's path."""

_JUDGE_KEYS = {
    "llm": ("reasoning_effort", "timeout", "files", "atif_trajectory", "reference", "mode", "samples", "guard"),
    "jev": ("timeout", "files", "reference", "mode", "samples"),
    "agent": (
        *("version", "reasoning_effort", "timeout", "cwd", "isolated"),
        *("atif_trajectory", "mode", "mcp_servers", "samples", "guard"),
    ),
}


class RewardDetails:
    """Turns the results of a rubric's files into a tree of details."""

    def __init__(self, graded: Mapping[str, FileResult], keep_log: KeepLog) -> None:
        self._graded = graded
        self._scores = {name: file.score for name, file in graded.items() if not file.failures}
        self._keep_log = keep_log

    def of(self, root: RubricGroup) -> dict[str, Detail]:
        if root.has_dimensions:
            return {node.name: self._node(node) for node in _by_name(root)}
        return {"reward": self._group(root, next((rule for rule in root.rules if rule.name == "reward"), None))}

    def _node(self, node: CriteriaFile | PythonChecksFile | RubricGroup) -> Detail:
        if isinstance(node, RubricGroup):
            return self._group(node, node.rules[0] if node.rules else None)
        graded = self._graded[node.file]
        score = self._scores.get(node.file)
        counted = graded.criteria[:-1] if graded.guard else graded.criteria
        detail: Detail = {"score": _rounded(score), "criteria": [_criterion(result) for result in counted]}
        if isinstance(node, CriteriaFile):
            for entry, criterion, result in zip(detail["criteria"], node.criteria, counted, strict=True):
                entry |= _judged(node, criterion, result)
            detail |= self._judge(node, graded)
        else:
            for index, (entry, result) in enumerate(zip(detail["criteria"], counted, strict=True)):
                entry |= _present(confidence=graded.confidences.get(index), model=min(result.models, default=None))
            detail["kind"] = "programmatic"
        return detail | _present(error=next((f"{one.cause}: {one.detail}" for one in graded.failures), None))

    def _group(self, group: RubricGroup, rule: RewardRule | None) -> Detail:
        applied = rule or RewardRule()
        is_whole = all(leaf.file in self._scores for leaf in group.leaves())
        score = group_score(group, applied, self._scores) if is_whole else None
        if rule is None and len(group.inputs) == 1:
            return self._node(group.inputs[0]) | {"score": score}
        weights = dict(zip((node.name for node in group.inputs), group.weights(applied), strict=True))
        components = [
            {"name": node.name, "weight": weights[node.name], "detail": self._node(node)} for node in _by_name(group)
        ]
        detail = {"kind": "group", "score": score, "aggregation": applied.aggregation, "components": components}
        return detail | ({"threshold": applied.threshold} if applied.method == "threshold" else {})

    def _judge(self, judge: CriteriaFile, graded: FileResult) -> Detail:
        outputs = [response.output for response in graded.responses]
        labels = [
            f"{batch[0].name if len(batch) == 1 else 'all criteria'}, vote {number} ({judge.label(model)})"
            for batch in judge.batches
            for number, model in enumerate(judge.voters, 1)
        ]
        labelled = "\n\n".join(f"[{label}]\n{output}" for label, output in zip(labels, outputs, strict=True))
        evidence = merge_evidence(response.evidence for response in graded.responses)
        warnings = [
            f"{item.path}: {f'{item.cut_chars:,} characters cut' if item.cut_chars else 'not shown'}: {item.reason}"
            for item in evidence
            if item.state != "shown"
        ]
        logs = [self._keep_log(judge, log) for response in graded.responses for log in response.logs]
        guard = graded.guard and {"flagged": graded.flagged, "reasoning": graded.guard.reasoning}
        return {
            "kind": judge.settings.kind,
            "judge": _settings(judge),
            "hemra_engine_version": ENGINE_VERSION,
            "judge_output": outputs[0] if len(outputs) == 1 else labelled,
        } | _present(
            usage=_usage(judge, graded) or None,
            judge_logs=list(filter(None, logs)) or None,
            guard=guard and guard | _present(error=graded.guard and graded.guard.error),
            warnings=warnings or None,
            parts=max((item.parts or 0 for item in evidence), default=0) or None,
            # Always write `cut_evidence` if there are warnings. Without it, HEMRA assumes that the file is from version
            # 0.3.0, and searches the warnings' text for cut evidence.
            cut_evidence=has_cut(evidence) or (False if warnings else None),
        )


def _by_name(group: RubricGroup) -> list[CriteriaFile | PythonChecksFile | RubricGroup]:
    return sorted(group.inputs, key=lambda node: node.name)


def _criterion(result: CriterionResult) -> Detail:
    entry = {"name": result.name, "value": _rounded(result.value), "raw": result.raw, "weight": result.weight}
    entry |= _present(description=result.description, reasoning=result.reasoning or None, error=result.error)
    return entry | _present(citations=msgspec.to_builtins(result.citations) or None)


def _judged(judge: CriteriaFile, criterion: Criterion, result: CriterionResult) -> Detail:
    entry = _present(id=criterion.id, negate=criterion.negate or None, optional=criterion.optional or None)
    if result.votes:
        entry |= {"samples": [vote.raw for vote in result.votes], "agreement": _rounded(result.agreement)}
    if judge.settings.panel:
        entry["votes"] = [_vote(vote) for vote in result.votes]
    return entry


def _vote(vote: Vote) -> Detail:
    entry = {"judge": {"model": vote.model}, "value": _rounded(vote.value), "raw": vote.raw}
    return entry | _present(reasoning=vote.reasoning or None, error=vote.error)


def _settings(judge: CriteriaFile) -> Detail:
    settings = judge.settings
    values = msgspec.structs.asdict(settings) | {"atif_trajectory": settings.trajectory}
    named: Detail = {"model": settings.model}
    if settings.kind == "agent":
        named = {"agent": settings.judge} | named
    elif settings.kind == "llm":
        named = {"model": ",".join(settings.panel) or settings.judge} | _present(panel=settings.panel or None)
    listed: Detail = msgspec.to_builtins(named | {key: values[key] for key in _JUDGE_KEYS[settings.kind]})
    return listed


def _usage(judge: CriteriaFile, graded: FileResult) -> Detail:
    from hemra.formats.providers.dialects import DIALECTS  # Import late: only rubrics with models need it.

    by_model: dict[str, Counter[str]] = {}
    for model, response in zip(judge.voters * len(judge.batches), graded.responses, strict=True):
        for usage in filter(None, (DIALECTS[api].read_usage(body) for api, body in response.replies)):
            by_model.setdefault(judge.label(model), Counter()).update(
                input_tokens=usage.input,
                output_tokens=usage.output,
                total_tokens=usage.input + usage.output,
                cache_read_input_tokens=usage.cache_read,
                cache_creation_input_tokens=usage.cache_write,
                reasoning_output_tokens=usage.reasoning,
            )
    total = sum(by_model.values(), Counter[str]())
    return {**total, "models": {model: dict(+counts) for model, counts in by_model.items()}} if by_model else {}


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _present(**fields: object) -> Detail:
    return {key: value for key, value in fields.items() if value is not None}
