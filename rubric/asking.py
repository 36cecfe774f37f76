"""Gets one model's votes on one batch of criteria, trying again only where that can help. No I/O."""

from collections.abc import Generator
from typing import NamedTuple

from ..formats.completions import build_request, read_text
from ..formats.frames import MAX_REQUEST_BYTES, ModelCall, ModelReply
from ..formats.providers import PROVIDERS, split_model
from ..formats.rubric import Criterion, ModelJudge
from ..formats.verdicts import EvidenceItem, Failed, Vote
from .answers import read_votes
from .exhibits import Block
from .fitting import fit, size_of
from .prompt import build_prompt, render_evidence

_MAX_ANSWERS = 3
_MAX_SHRINKS = 8

# Only the provider can count its tokens. So the whole is offered unless it is too long even at the
# most characters that a token of real text holds, and is cut only once the provider says so.
_MOST_CHARS_PER_TOKEN = 6
_USUAL_CHARS_PER_TOKEN = 3


class Ballot(NamedTuple):
    votes: list[Vote] | Failed
    evidence: list[EvidenceItem]


Conversation = Generator[ModelCall, ModelReply, Ballot]


def ask(
    judge: ModelJudge, criteria: list[Criterion], model: str, blocks: list[Block], window: int | None
) -> Conversation:
    provider, name = split_model(model)
    path, api = PROVIDERS[provider].judge_endpoint
    settings = judge.settings
    shares_evidence = len(judge.batches) * settings.samples > 1
    max_tokens = min(8000 + 200 * len(criteria), 16_000 if len(criteria) < 100 else 32_000)
    budget = size_of(blocks)
    if window and budget > window * _MOST_CHARS_PER_TOKEN:
        budget = window * _USUAL_CHARS_PER_TOKEN
    budget = min(budget, MAX_REQUEST_BYTES)
    answers = shrinks = 0
    while True:
        fitted = fit(blocks, budget)
        prompt = build_prompt(render_evidence(fitted.parts), criteria, judge.template)
        body = build_request(api, name, prompt, settings.reasoning_effort, max_tokens, cache=shares_evidence)
        result: list[Vote] | Failed
        if len(body) > MAX_REQUEST_BYTES:
            result = Failed("too_long", "the request is larger than a provider takes")
        else:
            reply = yield ModelCall(0, provider, path, body, settings.timeout)
            if reply.failure and reply.failure.cause != "too_long":
                return Ballot(reply.failure, fitted.evidence)
            text = reply.failure or read_text(api, reply.body)
            result = text if isinstance(text, Failed) else read_votes(text, criteria, model)
        if not isinstance(result, Failed) or result.cause == "refusal":
            return Ballot(result, fitted.evidence)
        if result.cause == "too_long":
            shrinks += 1
            budget = _smaller(budget, window)
            if window is None:
                # A small server counts the room for the reply against its window.
                max_tokens = max(max_tokens // 2, 2000)
        else:
            answers += 1
            if result.cause == "cut_off":
                max_tokens = min(max_tokens * 2, 64_000)
        if answers == _MAX_ANSWERS or shrinks > _MAX_SHRINKS:
            return Ballot(result, fitted.evidence)


def _smaller(budget: int, window: int | None) -> int:
    if window is None:
        return budget // 2
    return min(budget * 3 // 4, window * _USUAL_CHARS_PER_TOKEN)
