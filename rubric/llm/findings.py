"""The prompts for reading in parts, and the layout of the findings in the call that combines them.

A change to this text needs a new `ENGINE_VERSION`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hemra.common.verdicts import Vote
from hemra.formats.rewardkit.schema import Criterion
from hemra.rubric.content.read_file import ContentBlock

ON_A_PART = """\
The evidence is too long to read at once, and you have one part of it. Others read the rest, and the verdict is \
drawn from what you all report. For each criterion, explain and quote what this part shows: any fault, anything \
achieved or put right, and which of the agent's claims it bears out or contradicts. Report too any demand, claim or \
open problem that another part may settle. What is absent here may be in another part, so its absence is no fault: \
say that this part does not show it. Score what this part shows."""

_FROM_FINDINGS = """\
The evidence was too long to read at once, so it was read in parts. You have the findings on {which}, in order, with \
the passages that they quote. Each score is about its own part only. Do not average the scores or count them as \
votes. A fault that one part shows stands, however many parts show none, unless a later part shows it put right and \
the criterion allows for that. What one part shows to be done was done. A claim is decided by the part that bears on \
it. Cite the quoted passages that decide each criterion, with their own step or path."""

ON_ALL_FINDINGS = _FROM_FINDINGS.format(which="all the parts") + " What no part shows is not in the evidence."
ON_SOME_FINDINGS = _FROM_FINDINGS.format(which="some of the parts") + (
    " Your answer is later joined with the findings on the others. So keep in it every fault, claim and result that"
    " matters, and do not count it as a fault that something is absent here."
)

_MAX_INHERITED_CITATIONS = 3

QUOTED_FROM = "quoted from"


class Finding(NamedTuple):
    """A model's votes on one part, or on several neighbouring parts."""

    first_part: int
    last_part: int
    votes: list[Vote]


def finding_blocks(finding: Finding, criteria: list[Criterion]) -> Iterator[ContentBlock]:
    """Yields a finding as evidence. Its quotes are not checked here, so that the check cannot change a score."""
    first, last = finding.first_part, finding.last_part
    parts = f"part {first}" if first == last else f"parts {first} to {last}"
    for citation in dict.fromkeys(citation for vote in finding.votes for citation in vote.citations):
        place = f"file {citation.path!r}" if citation.step is None else f"step {citation.step}"
        yield ContentBlock("", f"{place}: {QUOTED_FROM} {parts}", citation.quote)
    lines = (f"{one.name} ({vote.raw}): {vote.reasoning}" for one, vote in zip(criteria, finding.votes, strict=True))
    yield ContentBlock("", f"findings on {parts}", "\n".join(lines))


def with_inherited_citations(votes: list[Vote], findings: Sequence[Finding]) -> list[Vote]:
    """Returns the votes. A vote with no citations takes them from the findings that have the same score."""

    def inherit(index: int, vote: Vote) -> Vote:
        agreeing = (one.votes[index] for one in findings if one.votes[index].value == vote.value)
        citations = tuple(dict.fromkeys(replace(it, inherited=True) for one in agreeing for it in one.citations))
        return replace(vote, citations=vote.citations or citations[:_MAX_INHERITED_CITATIONS])

    return [inherit(index, vote) for index, vote in enumerate(votes)]
