"""Gets one model's votes on evidence of any length: in one call if it fits, and otherwise in parts.

It does no I/O. It yields a list of conversations that may run at the same time, and is sent their responses.
"""

from collections.abc import Callable, Generator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from hemra.common.verdicts import EvidenceItem, Failed, Vote
from hemra.formats.providers.registry import Api
from hemra.formats.providers.tiers import AWAITS_BATCH
from hemra.rubric.content.check_citations import with_checked_citations
from hemra.rubric.content.parts import MIN_PART_CHARS, Part, split_evidence, with_part_counts
from hemra.rubric.content.read_file import ContentBlock
from hemra.rubric.content.truncate import CallContent, TruncatedContent, fit

from .ask import Conversation, JudgeRequest, JudgeResponse
from .findings import ON_A_PART, ON_ALL_FINDINGS, ON_SOME_FINDINGS, Finding, finding_blocks, with_inherited_citations
from .token_budget import TokenBudget, with_less_evidence

T = TypeVar("T")
Rounds = Generator[list[Conversation], list[JudgeResponse], T]

# A dry run has no findings. This placeholder gives the last call about its real size.
_DRY_RUN_FINDING = "(a finding) " * 33
_MAX_GAPS_REPEATED = 10


class _Stop(Exception):
    """Ends a reading with a response that holds a failure."""

    def __init__(self, response: JudgeResponse) -> None:
        self.response = response


class _Slot(NamedTuple):
    part: Part
    votes: list[Vote] | None = None


class Reading:
    """Reads the evidence of one request.

    `ask` starts a conversation on some content, with a budget and a note for the model. `plan` is called with the
    numbers of read and unread parts, whenever they change.
    """

    def __init__(
        self,
        request: JudgeRequest,
        budget: TokenBudget,
        window: int | None,
        ask: Callable[[CallContent, TokenBudget, str], Conversation],
        plan: Callable[[int, int], None],
    ) -> None:
        self._request, self._budget, self._window = request, budget, window
        self._ask, self._plan = ask, plan
        self._shown: TruncatedContent | None = None
        self._parts: list[Part] = []
        self._replies: list[tuple[Api, bytes]] = []
        self._refusal = ""
        self._read = 0
        self._failed_part: JudgeResponse | None = None

    def run(self, content: CallContent) -> Rounds[JudgeResponse]:
        try:
            response = (yield from self._read_at_once(content)) or (yield from self._read_in_parts(content.in_full()))
        except _Stop as stop:
            response = stop.response
        response = response._replace(replies=self._replies, evidence=() if response.is_abandoned else self._evidence())
        if isinstance(response.votes, Failed) or self._shown is None:
            return response._replace(budget=None)
        citations = [citation for vote in response.votes for citation in vote.citations]
        blocks = content.blocks_to_check(citations) if self._shown is content.whole else self._shown.blocks
        votes = [with_checked_citations(vote, blocks) for vote in response.votes]
        return response._replace(votes=votes, budget=self._budget)

    def _read_at_once(self, content: CallContent) -> Rounds[JudgeResponse | None]:
        """Reads the evidence in one call, or returns None if it is too long.

        JEV gives no findings to combine, so its evidence is cut to fit.
        """
        while (fits := content.size <= self._budget.characters) or self._request.judge.settings.kind == "jev":
            reason = f"{self._budget.reason}, and JEV writes no findings, so it cannot read in parts"
            self._show(content.whole if fits else fit(content.in_full().blocks, self._budget.characters, reason))
            assert self._shown
            sent = content if fits else CallContent(self._shown.blocks)
            (response,) = yield from self._round([self._ask(sent, self._budget, "")])
            if not _is_too_long(response):
                return response
            self._shrink(response, sent.size)
        return None

    def _read_in_parts(self, content: CallContent) -> Rounds[JudgeResponse]:
        slots: list[_Slot] = []
        while not slots or any(slot.votes is None for slot in slots):
            slots = self._split(content, slots)
            unread = [index for index, slot in enumerate(slots) if slot.votes is None]
            self._plan(self._read, len(unread))
            # After a call was refused as too long, the new size is a guess. Test it with the largest part first.
            first = max(unread, key=lambda index: slots[index].part.content.size)
            for batch in ([first], [index for index in unread if index != first]) if self._refusal else (unread,):
                if not (yield from self._read_parts(slots, batch)):
                    break
        findings = [Finding(number, number, slot.votes or []) for number, slot in enumerate(slots, 1)]
        gaps = [block for block in content.blocks if block.left_out][:_MAX_GAPS_REPEATED]
        repeated = split_evidence(content, self._budget.characters).splitter.repeated
        return (yield from self._combine(findings, [*repeated, *gaps], ON_ALL_FINDINGS))

    def _split(self, content: CallContent, slots: list[_Slot]) -> list[_Slot]:
        """Splits the unread evidence to the current size. Parts that were read are kept, so none is paid for twice."""
        split = split_evidence(content, self._budget.characters)
        if all(slot.votes is None for slot in slots):
            self._show(split.shown)
            slots = list(map(_Slot, split.parts))
        else:
            earlier, slots = slots, []
            for is_unread, run in groupby(earlier, key=lambda slot: slot.votes is None):
                if is_unread:
                    slots += map(_Slot, split.splitter.split([piece for slot in run for piece in slot.part.pieces]))
                else:
                    slots += run
        self._parts = [slot.part for slot in slots]
        return slots

    def _read_parts(self, slots: list[_Slot], batch: list[int]) -> Rounds[bool]:
        """Reads a batch of parts, and saves the votes in `slots`.

        If a part is too long, lowers the size and returns False.
        """
        responses = yield from self._round([self._read_part(slots[index].part) for index in batch])
        if self._failed_part:
            raise _Stop(self._failed_part)
        # Stop if a call is queued for the provider's batch API. Combining placeholder findings would waste money.
        if deferred := next((response for response in responses if response.votes == AWAITS_BATCH), None):
            raise _Stop(deferred)
        refused = []
        for index, response in zip(batch, responses, strict=True):
            if response.is_dry_run:
                votes = [Vote(None, None, reasoning=_DRY_RUN_FINDING)] * len(self._request.criteria)
                slots[index] = slots[index]._replace(votes=votes)
            elif isinstance(response.votes, Failed):
                refused.append((response, slots[index].part.content.size))
            else:
                slots[index] = slots[index]._replace(votes=response.votes)
        if refused:
            self._shrink(*min(refused, key=lambda pair: pair[1]))
        return not refused

    def _read_part(self, part: Part) -> Conversation:
        """Reads one part. It sends nothing if another part has failed, because a verdict is then impossible."""
        if self._failed_part:
            return self._failed_part._replace(replies=())
        response = yield from self._ask(part.content, self._budget, ON_A_PART)
        if response.is_dry_run or not isinstance(failure := response.votes, Failed):
            self._read += 1
            self._plan(self._read, len(self._parts) - self._read)
        elif response.is_abandoned:
            self._failed_part = self._failed_part or response
        elif failure.cause != "too_long":
            which = f"part {self._parts.index(part) + 1} of {len(self._parts)}"
            self._failed_part = response._replace(votes=Failed(failure.cause, f"{which}: {failure.detail}"))
        return response

    def _combine(self, findings: list[Finding], context: list[ContentBlock], note: str) -> Rounds[JudgeResponse]:
        """Combines the findings into one verdict. If they are too long for one call, each half is combined first."""
        criteria = self._request.criteria
        content = CallContent([*context, *(block for one in findings for block in finding_blocks(one, criteria))])
        (response,) = yield from self._round([self._ask(content, self._budget, note)])
        if _is_too_long(response) and len(findings) > 2:
            halves = []
            for half in (findings[: len(findings) // 2], findings[len(findings) // 2 :]):
                votes = half[0].votes
                if len(half) > 1:
                    combined = yield from self._combine(half, context, ON_SOME_FINDINGS)
                    assert not isinstance(combined.votes, Failed)
                    votes = combined.votes
                halves.append(Finding(half[0].first_part, half[-1].last_part, votes))
            return (yield from self._combine(halves, context, note))
        if isinstance(response.votes, Failed):
            raise _Stop(response)
        return response._replace(votes=with_inherited_citations(response.votes, findings))

    def _round(self, conversations: list[Conversation]) -> Rounds[Sequence[JudgeResponse]]:
        responses = (yield conversations) if conversations else []
        for response in responses:
            self._replies += response.replies
            if response.budget:  # Later calls start with the token budget that worked.
                self._budget = response.budget
        return responses

    def _shrink(self, refused: JudgeResponse, size: int) -> None:
        assert isinstance(refused.votes, Failed)
        self._refusal = refused.votes.detail
        criteria = len(self._request.criteria)
        self._budget = with_less_evidence(self._budget, size, self._refusal, self._window, criteria)
        if self._budget.characters < MIN_PART_CHARS:
            raise _Stop(refused)

    def _show(self, shown: TruncatedContent) -> None:
        self._shown = shown
        if loss := shown.loss:
            raise _Stop(JudgeResponse(Failed(loss.cause, "; ".join(filter(None, (loss.detail, self._refusal))))))

    def _evidence(self) -> list[EvidenceItem]:
        evidence = self._shown.evidence if self._shown else []
        return with_part_counts(evidence, self._parts) if self._parts else evidence


def _is_too_long(response: JudgeResponse) -> bool:
    return isinstance(response.votes, Failed) and response.votes.cause == "too_long" and not response.is_abandoned
