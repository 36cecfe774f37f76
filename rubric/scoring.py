"""Aggregates criteria into a file's score, and files into rewards."""

from collections.abc import Mapping, Sequence

from ..formats.rubric import Checks, Group, ModelJudge, RewardRule, Scoring


def aggregate(
    scoring: Scoring, values: Sequence[float], weights: Sequence[float], optional: Sequence[bool] = ()
) -> float:
    match scoring.method:
        case "all-pass":
            return float(min(values) >= 1)
        case "any-pass":
            return float(max(values) >= 1)
        case "required-pass":
            return float(all(value >= 1 or (optional and optional[i]) for i, value in enumerate(values)))
    total = sum(value * weight for value, weight in zip(values, weights, strict=True))
    if scoring.method == "weighted-sum":
        return total
    mean = total / sum(weights)
    return float(mean >= scoring.threshold) if scoring.method == "threshold" else mean


def rewards(root: Group, scores: Mapping[str, float]) -> dict[str, float]:
    """The keys of reward.json, given each file's score by its `file`."""
    named = {rule.name or "": _apply(root, rule, scores) for rule in root.rules}
    if root.has_dimensions:
        return {node.name: round(_score(node, scores), 4) for node in root.inputs} | named
    return named if "reward" in named else {"reward": _apply(root, RewardRule(), scores)} | named


def _score(node: ModelJudge | Checks | Group, scores: Mapping[str, float]) -> float:
    if isinstance(node, Group):
        return _apply(node, node.rules[0] if node.rules else RewardRule(), scores)
    return scores[node.file]


def _apply(group: Group, rule: RewardRule, scores: Mapping[str, float]) -> float:
    # rewardkit rounds each group, and a threshold above it sees the rounded figure.
    return round(aggregate(rule, [_score(node, scores) for node in group.inputs], group.weights(rule)), 4)


Span = tuple[float, float]


def score_range(root: Group) -> Span:
    """The least and the most that the overall score can be: the worst case for a missing one."""
    rule = next((rule for rule in root.rules if rule.name == "reward"), RewardRule())
    return _span(rule, [_node_range(node) for node in root.inputs], root.weights(rule))


def _node_range(node: ModelJudge | Checks | Group) -> Span:
    if isinstance(node, Group):
        rule = node.rules[0] if node.rules else RewardRule()
        return _span(rule, [_node_range(child) for child in node.inputs], node.weights(rule))
    if isinstance(node, Checks):
        return 0.0, 1.0
    return _span(node.scoring, [(0.0, 1.0)] * len(node.criteria), [one.weight for one in node.criteria])


def _span(scoring: Scoring, spans: list[Span], weights: list[float]) -> Span:
    if not scoring.method.startswith("weighted") or not any(weights):
        return 0.0, 1.0
    ends = [span if weight >= 0 else span[::-1] for span, weight in zip(spans, weights, strict=True)]
    low, high = zip(*ends, strict=True)
    return aggregate(scoring, low, weights), aggregate(scoring, high, weights)
