"""Gets one model's votes on one batch of criteria, and asks again only when that can help.

It does no I/O: `ask` yields each call and is sent the reply.
"""

from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from hemra.common.sandbox_protocol import MAX_REQUEST_BYTES, ModelCall, ModelReply, PromptOutline
from hemra.common.verdicts import EvidenceItem, Failed, Vote
from hemra.formats.providers.dialects import DIALECTS
from hemra.formats.providers.dialects.interface import Prompt, RequestOptions
from hemra.formats.providers.errors import NOT_SENT
from hemra.formats.providers.registry import CHAT_ENDPOINT, Api, provider_or_openai, split_model
from hemra.formats.providers.truncation import Reading, left_no_room
from hemra.formats.rewardkit.schema import Criterion
from hemra.formats.rewardkit.tree import CriteriaFile
from hemra.rubric.content.host_steps import STAND_IN
from hemra.rubric.content.truncate import MIN_CACHED_CHARS, CallContent

from .cache_marks import with_cache_marks
from .early_failure import FailureTracker
from .prompt import build_prompt
from .render_evidence import RenderedEvidence, render_evidence
from .reply_shape import reply_shape
from .request_format import JevFormat, request_format
from .token_budget import MAX_REPLY_TOKENS, TokenBudget, shortest_reply, with_less_reply

MAX_ANSWERS = 3
# This text tells the model nothing new. It only makes a prompt long enough to get a clearly higher token count.
_PADDING = "\n\nRead all of the evidence before you decide." * 4


class JudgeRequest(NamedTuple):
    """One batch of criteria for one model, with the evidence to show."""

    judge: CriteriaFile
    criteria: list[Criterion]
    model: str
    content: CallContent | Failed

    @property
    def cache_key(self) -> object:
        """Returns a key that is equal for requests that can share a prompt cache, or None if no cache can be used."""
        if self.judge.settings.kind == "jev" or isinstance(self.content, Failed):
            return None
        if self.content.size < MIN_CACHED_CHARS:
            return None
        return self.model, self.judge.settings.reasoning_effort, self.content.outline

    @property
    def budget_key(self) -> object:
        """Returns a key that is equal for requests that need about the same token budget."""
        return self.judge.file, self.model, self.content


class JudgeResponse(NamedTuple):
    """The result of one request: the votes or a failure, and the records of the calls."""

    votes: list[Vote] | Failed
    evidence: Sequence[EvidenceItem] = ()
    output: str = ""
    """The judge's last answer, as it gave it."""
    replies: Sequence[tuple[Api, bytes]] = ()
    """Every JSON reply. The replies are kept for their token counts."""
    logs: Sequence[bytes] = ()
    """What an agent printed."""
    budget: TokenBudget | None = None
    """The token budget that worked."""
    is_abandoned: bool = False
    """True if asking stopped because the judgment had already failed. `votes` holds that failure."""
    is_dry_run: bool = False


Conversation = Generator[ModelCall, ModelReply, JudgeResponse]


def ask(
    request: JudgeRequest,
    content: CallContent,
    budget: TokenBudget,
    note: str,
    *,
    tracker: FailureTracker,
    cache: bool,
    shared_with: Sequence[PromptOutline] = (),
    chat_only: bool,
) -> Conversation:
    """Yields calls until there are votes or a final failure. If `content` does not fit, the failure is `too_long`."""
    judge, criteria, model, _ = request
    provider, name = split_model(model)
    path, api = CHAT_ENDPOINT if chat_only else provider_or_openai(provider).endpoint_for(name)
    wire = request_format(api, model, criteria)
    rendered = _render(content.in_full() if isinstance(wire, JevFormat) else content)
    needed_tokens = shortest_reply(len(criteria))
    answers = 0
    output = ""
    suspect: Reading | None = None
    is_padded = False
    replies: list[tuple[Api, bytes]] = []
    result: list[Vote] | Failed
    while True:
        if stop_reason := tracker.stop_reason():
            return JudgeResponse(stop_reason, (), output, replies, is_abandoned=True)
        prompt = build_prompt(rendered, criteria, judge.template, reply_shape(criteria, model), note)
        if is_padded:
            prompt = prompt._replace(question=prompt.question + _PADDING)
        options = RequestOptions(budget.reply_tokens, judge.settings.reasoning_effort)
        others = [other for other in shared_with if _is_laid_out_alike(other, request, content)]
        options = with_cache_marks(options, model, rendered, others, is_repeated=cache)
        body = wire.build_body(rendered, prompt, options)
        output = ""
        if len(body) + rendered.shared_bytes > MAX_REQUEST_BYTES:
            result = Failed("too_long", "the request is larger than a provider takes")
        elif failure := (reply := (yield ModelCall(0, provider, path, body, judge.settings.timeout))).failure:
            if failure.cause != "too_long":
                return JudgeResponse(failure, (), output, replies, is_dry_run=reply.status == NOT_SENT)
            if smaller := with_less_reply(budget, failure.detail, needed_tokens):
                budget = smaller
                continue
            result = failure
        else:
            tracker.count_call()
            replies.append((api, reply.body))
            reading = wire.suspect_reading(_whole_texts(prompt, content), reply.body)
            if reading and (reading.is_short or (suspect and reading.repeats(suspect))):
                result, suspect, is_padded = _truncated(reading), reading, False
            elif reading and reading.is_ollama and reading.fills_a_window and not suspect:
                # The token count equals a window size, so Ollama may have cut the prompt. Check with a longer prompt:
                # if nothing was cut, the count rises.
                suspect, is_padded = reading, True
                continue
            else:
                output, result = wire.read_reply(reply.body)
                is_cut_off = isinstance(result, Failed) and result.cause == "cut_off"
                if is_cut_off and left_no_room(DIALECTS[api], reply.body, budget.reply_tokens):
                    result = Failed("too_long", "the prompt left too little of the model's window for a reply")
        answers += 1
        if not isinstance(result, Failed) or result.cause in ("refusal", "too_long") or answers == MAX_ANSWERS:
            return JudgeResponse(result, (), output, replies, budget=None if isinstance(result, Failed) else budget)
        if result.cause == "cut_off":
            needed_tokens = budget.reply_tokens * 5 // 4
            budget = budget._replace(reply_tokens=min(budget.reply_tokens * 2, MAX_REPLY_TOKENS))


def _is_laid_out_alike(other: PromptOutline, request: JudgeRequest, content: CallContent) -> bool:
    """Returns whether another judge reads this content in the same way: whole, or in parts of the same size.

    It is always false for the call that combines findings, because no two judges share their findings.
    """
    if content.is_part:
        return other.max_part_chars == request.judge.settings.max_part_chars
    return content is request.content and content.size <= (other.max_part_chars or content.size)


@lru_cache(4)
def _render(content: CallContent) -> RenderedEvidence:
    shared = content.shared_section if content.blocks[:1] == [STAND_IN] else None
    rendered = render_evidence(content.whole.parts, content.whole.sources, shared)
    # The host's text fits only if the steps are the first section, and nothing else is in that section.
    return _render(content.in_full()) if content.shared_section and not rendered.shared_bytes else rendered


def _whole_texts(prompt: Prompt, content: CallContent) -> Iterator[str]:
    """Yields the prompt's texts, including the shared section. That section is rendered only when iteration starts."""
    yield from prompt._replace(evidence=[*_render(content.in_full()).pieces, prompt.evidence[-1]]).texts


def _truncated(reading: Reading) -> Failed:
    fix = "raise OLLAMA_CONTEXT_LENGTH" if reading.is_ollama else "give it a larger window"
    return Failed("too_long", f"the server read only {reading.tokens:,} tokens of a longer prompt; {fix}")
