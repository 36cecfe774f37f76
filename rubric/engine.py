"""Grades one attempt by one rubric."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..formats.frames import Brief, Verdict
from ..formats.rubric import Checks, Group, ModelJudge, Scoring
from ..formats.verdicts import PASSING_CAUSES, CriterionResult, Failed, Scored, Vote
from .asking import Ballot, ask
from .calling import Models, hold_conversations
from .exhibits import Exhibits
from .fitting import merge_evidence
from .scoring import aggregate, rewards
from .votes import settle


class Graded(NamedTuple):
    """One file of the rubric. With any failure it has no score."""

    criteria: list[CriterionResult]
    failures: list[Failed]
    scoring: Scoring
    optional: list[bool]

    @property
    def score(self) -> float:
        values = [one.value for one in self.criteria if one.value is not None]
        return aggregate(self.scoring, values, [one.weight for one in self.criteria], self.optional)


def grade(
    root: Group, folder: str, workspace: str, brief: Brief, windows: Mapping[str, int], models: Models
) -> Verdict:
    exhibits = Exhibits(brief, workspace)
    judges = root.model_judges
    conversations = (
        ask(judge, batch, model, exhibits.for_call(judge.settings, batch), windows.get(model))
        for judge in judges
        for batch in judge.batches
        for model in judge.voters
    )
    # Models go first: code may change the evidence.
    ballots = hold_conversations(conversations, models)
    unread = iter(ballots)
    graded = {judge.file: _count(judge, unread) for judge in judges}
    if root.runs_code:
        graded |= _run_code(root, Path(folder), Path(workspace))
    criteria = [criterion for file in graded.values() for criterion in file.criteria]
    evidence = merge_evidence(item for ballot in ballots for item in ballot.evidence)
    if failures := [failure for file in graded.values() for failure in file.failures]:
        # A lasting cause comes first: trying again would pay for the rest and fail the same way.
        return Verdict(min(failures, key=lambda failure: failure.cause in PASSING_CAUSES), criteria, evidence)
    return Verdict(Scored(rewards(root, {name: file.score for name, file in graded.items()})), criteria, evidence)


def _count(judge: ModelJudge, ballots: Iterator[Ballot]) -> Graded:
    graded = Graded([], [], judge.scoring, [bool(criterion.optional) for criterion in judge.criteria])
    for batch in judge.batches:
        cast = [(model, next(ballots).votes) for model in judge.voters]
        for index, criterion in enumerate(batch):
            votes = [
                Vote(model, None, error=f"{votes.cause}: {votes.detail}") if isinstance(votes, Failed) else votes[index]
                for model, votes in cast
            ]
            graded.criteria.append(settle(judge, criterion, votes))
            if graded.criteria[-1].error:
                graded.failures.extend(votes for _, votes in cast if isinstance(votes, Failed))
    return graded


def _run_code(root: Group, folder: Path, workspace: Path) -> dict[str, Graded]:
    from .checks import load_checks, run_check  # Slow to import, and most rubrics have no code.

    loaded = load_checks(root, folder)
    files = {}
    for node in root.leaves():
        if not isinstance(node, Checks):
            continue
        graded = files[node.file] = Graded([], [], node.scoring or Scoring(), [])
        checks = loaded[node.file]
        if isinstance(checks, Failed):
            graded.failures.append(checks)
            continue
        for check in checks:
            result, failure = run_check(node, check, workspace)
            graded.criteria.append(result)
            graded.failures.extend([failure] if failure else [])
    return files
