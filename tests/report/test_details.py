import json

import pytest

from hemra.formats.engine_version import ENGINE_VERSION
from hemra.formats.rewardkit.reward_details import parse_details
from support.graded import MODEL, Runs, criterion, judged
from support.trials import write, write_trial
from support.verifier import Verifier


def read(details):
    criteria, problems = parse_details(json.dumps(details).encode())
    assert not problems
    return criteria


def test_flat_listed_and_nested_details_all_keep_their_criteria():
    checks = {"score": 1, "kind": "programmatic", "criteria": [criterion("exists", True)]}
    quality = judged(criterion("clear", 0.75, raw=4, weight=2, reasoning="Mostly."))
    inner = {"kind": "group", "components": [{"name": "prose", "weight": 1, "detail": quality}]}
    nested = {"kind": "group", "components": [{"name": "checks", "detail": checks}, {"name": "in", "detail": inner}]}
    shapes = {
        ("checks", "prose"): {"checks": checks, "prose": quality},
        ("reward", "reward"): {"reward": [checks, quality]},
        ("reward/checks", "reward/in/prose"): {"reward": nested},
    }
    for paths, details in shapes.items():
        exists, clear = read(details)
        assert (exists.path, clear.path) == paths
        assert (exists.value, exists.models) == (1.0, ())
        assert (clear.value, clear.raw, clear.weight, clear.reasoning, clear.models) == (
            0.75,
            4,
            2,
            "Mostly.",
            (MODEL,),
        )


@pytest.mark.parametrize(
    ("kind", "judge", "answered", "expected"),
    [
        ("agent", {"agent": "codex", "model": "gpt-5.5"}, None, "codex:gpt-5.5"),
        ("agent", {"agent": "claude-code", "model": None}, None, "claude-code"),
        ("jev", {"model": None}, None, "jev"),
        ("jev", {"model": "jev-latest"}, "jev-2", "jev-2"),
    ],
)
def test_agent_and_jev_judges_are_named(kind, judge, answered, expected):
    (result,) = read({"quality": judged(criterion("clear", 1, model=answered), kind=kind, judge=judge)})
    assert result.models == (expected,)


def test_promise_9_rewards_pair_only_within_an_engine_version_and_no_version_counts_as_2(tmp_path, provider):
    verifier, runs = Verifier(tmp_path, provider), Runs(tmp_path)
    verifier.model()
    verifier.grade()
    detail = verifier.details["reward"]
    assert detail.pop("hemra_engine_version") == ENGINE_VERSION
    for name, version in {"none": None, "two": 2, "three": 3, "also-three": 3}.items():
        written = detail | ({"hemra_engine_version": version} if version else {})
        runs.add(name, [{"reward": 1.0, "details": {"reward": written}}] * 2)
    for criteria in (False, True):
        for a, b in (("none", "two"), ("three", "also-three")):
            result = runs.compare(a, b, criteria=criteria)
            assert result.rows and result.unpaired == []
        for a in ("none", "two"):
            result = runs.compare(a, "three", criteria=criteria)
            assert not result.rows
            assert [(one.reason, one.trials) for one in result.unpaired] == [("judged by different models", 4)]
    named = [read({"reward": judged(criterion("clear", 1), hemra_engine_version=n)})[0].models for n in (2, 3)]
    assert named == [(MODEL,), (f"{MODEL} (engine version 3)",)]


def test_samples_are_votes_and_too_few_of_them_are_no_value():
    enough, few = (criterion("clear", 1, samples=own, agreement=1.0) for own in ([5, None, 5], [5, None, None]))
    kept, lost = read({"quality": judged(enough, few, guard={"flagged": True, "reasoning": "It begs."})})
    assert (kept.value, kept.agreement, kept.flagged, [vote.raw for vote in kept.votes]) == (1, 1, True, [5, None, 5])
    assert (lost.value, lost.error) == (None, "only 1 of 3 votes were cast")


@pytest.mark.parametrize(("mode", "errors"), [("flag", []), ("penalize", ["guard: timed out"])])
def test_a_guard_that_failed_is_an_error_where_it_could_have_changed_the_reward(mode, errors):
    guard = {"flagged": None, "error": "timed out"}
    criteria = read({"quality": judged(criterion("clear", 1), judge={"model": MODEL, "guard": mode}, guard=guard)})
    assert [result.error for result in criteria if result.error] == errors


def test_every_sample_reads_and_a_panels_votes_count_once(samples):
    found = {path.stem: read(json.loads(path.read_bytes())) for path in (samples / "details").iterdir()}
    assert all(criteria and all(result.value is not None for result in criteria) for criteria in found.values())
    deadline, invented = found["scripted-panel"]
    assert [vote.value for vote in deadline.votes].count(1) == 2 and len(deadline.models) == len(deadline.votes) == 3
    assert (invented.weight, invented.value) == (-1, 0)
    assert [len(result.votes) for result in found["scripted-0.2-samples-guard"] if result.flagged] == [3, 3]


def test_each_step_of_a_trial_keeps_its_own_criteria(project):
    steps = [{"step_name": name, "verifier_result": {"rewards": {"reward": 1}}} for name in ("draft", "revise")]
    folder = project.trial(step_results=steps)
    for name, value in (("draft", 0), ("revise", 1)):
        write(folder / f"steps/{name}/verifier/reward-details.json", {"quality": judged(criterion("clear", value))})
    project.hemra("run", project.job)
    criteria = project.export()["quorum__a1"]["dataset_criteria"]
    assert [(one["path"], one["value"]) for one in criteria] == [("draft/quality", 0), ("revise/quality", 1)]


def test_details_that_cannot_be_read_are_reported_and_leave_the_reward_alone(project):
    good = judged(criterion("clear", 1))
    broken = ['{"quality": {"crit', [1, 2], {"notes": {"passed": 3}}, {"bad": {"criteria": 7}, "good": good}]
    for number, details in enumerate(broken):
        write_trial(project.job, f"task-{number}", reward=0.5, details=details)
    assert (
        "4 trials with details that cannot be read; task-0__a1: verifier/" in project.hemra("run", project.job).stdout
    )
    rows = list(project.export().values())
    assert [(row["status"], row["rewards"], len(row["problems"])) for row in rows] == [
        ("scored", {"reward": 0.5}, 1)
    ] * 4
    assert [len(row["dataset_criteria"]) for row in rows] == [0, 0, 0, 1]
