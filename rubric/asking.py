"""Gets one model's votes on one batch of criteria, trying again only where that can help. No I/O."""

import re
from collections.abc import Generator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..formats.completions import build_request, read_text
from ..formats.frames import MAX_REQUEST_BYTES, ModelCall, ModelReply
from ..formats.providers import PROVIDERS, Api, split_model
from ..formats.rubric import JEV_PROVIDER, ModelJudge
from ..formats.rubric_tables import Criterion
from ..formats.verdicts import EvidenceItem, Failed, Vote
from .answers import read_votes
from .fitting import Bundle, fit
from .prompt import Rendered, build_prompt, render_evidence

MAX_ANSWERS = 3
_MAX_SHRINKS = 8
_LEAST_REPLY_TOKENS = 2000

# Only the provider can count its tokens. So the whole is offered unless it is too long even at the
# most characters that a token of real text holds, and is cut only once the provider says so.
_MOST_CHARS_PER_TOKEN = 6
_USUAL_CHARS_PER_TOKEN = 3
# No provider caches a prompt with less evidence than this.
_LEAST_CACHED_CHARS = 1500


class Question(NamedTuple):
    judge: ModelJudge
    criteria: list[Criterion]
    model: str
    bundle: Bundle | Failed

    @property
    def prefix(self) -> object:
        """Equal for questions that a provider's cache can serve alike, and None for one that it cannot."""
        if self.judge.calls == 1 or self.judge.settings.kind == "jev" or isinstance(self.bundle, Failed):
            return None
        if self.bundle.size < _LEAST_CACHED_CHARS:
            return None
        schema = tuple((one.type == "binary", one.type == "numeric", one.scale) for one in self.criteria)
        return self.judge.file, self.model, schema, self.bundle.outline


class Room(NamedTuple):
    """What a request may take of the model's window."""

    characters: int
    reply_tokens: int


class Ballot(NamedTuple):
    votes: list[Vote] | Failed
    evidence: Sequence[EvidenceItem] = ()
    output: str = ""
    """The judge's last answer, as it gave it."""
    replies: Sequence[tuple[Api, bytes]] = ()
    """Every JSON reply, for the tokens that it reports."""
    logs: Sequence[bytes] = ()
    """What an agent printed."""
    room: Room | None = None
    """What the provider took, after it had refused more."""


Conversation = Generator[ModelCall, ModelReply, Ballot]


def ask(question: Question, window: int | None, room: Room | None, *, cache: bool) -> Conversation:
    judge, criteria, model, bundle = question
    if isinstance(bundle, Failed):
        return Ballot(bundle)
    provider, _ = split_model(model)
    # Every other provider is asked as OpenAI is.
    path, api = PROVIDERS.get(provider, PROVIDERS["openai"]).judge_endpoint
    budget, max_tokens = room or _first_offer(bundle.size, len(criteria), window)
    wanted_tokens = max_tokens
    answers = shrinks = 0
    refused = False
    replies: list[tuple[Api, bytes]] = []
    while True:
        rendered, evidence = _shown(bundle, budget)
        body = _request(question, api, rendered, max_tokens, cache)
        output = ""
        result: list[Vote] | Failed
        if len(body) > MAX_REQUEST_BYTES:
            result = Failed("too_long", "the request is larger than a provider takes")
        else:
            reply = yield ModelCall(0, provider, path, body, judge.settings.timeout)
            if reply.failure is None:
                replies.append((api, reply.body))
                output, result = _read(question, api, body, reply.body)
            elif reply.failure.cause == "too_long":
                result = reply.failure
            else:
                return Ballot(reply.failure, evidence, output, replies)
        if not isinstance(result, Failed) or result.cause == "refusal":
            break
        if result.cause == "too_long":
            refused = True
            # Some servers count the room for the reply against their window, and then quote it. That room goes
            # before any evidence does, unless a reply has shown that it is needed.
            if not answers and max_tokens > _LEAST_REPLY_TOKENS and re.search(rf"\b{max_tokens}\b", result.detail):
                max_tokens = _halved(max_tokens)
                continue
            shrinks += 1
            budget = _smaller(budget, window)
            if window is None:
                wanted_tokens = _halved(wanted_tokens)
            max_tokens = wanted_tokens  # Less evidence may leave the reply all its room.
        else:
            answers += 1
            if result.cause == "cut_off":
                max_tokens = min(max_tokens * 2, 64_000)
                wanted_tokens = max(wanted_tokens, max_tokens)
        if answers == MAX_ANSWERS or shrinks > _MAX_SHRINKS:
            break
    found = Room(budget, max_tokens) if refused and not isinstance(result, Failed) else None
    return Ballot(result, evidence, output, replies, room=found)


def _first_offer(size: int, criteria: int, window: int | None) -> Room:
    if window and size > window * _MOST_CHARS_PER_TOKEN:
        size = window * _USUAL_CHARS_PER_TOKEN
    return Room(min(size, MAX_REQUEST_BYTES), min(8000 + 200 * criteria, 16_000 if criteria < 100 else 32_000))


@lru_cache(4)
def _shown(bundle: Bundle, budget: int) -> tuple[Rendered, list[EvidenceItem]]:
    fitted = fit(bundle.blocks, budget)
    return render_evidence(fitted.parts), fitted.evidence


def _request(question: Question, api: Api, evidence: Rendered, max_tokens: int, cache: bool) -> bytes:
    provider, name = split_model(question.model)
    if provider == JEV_PROVIDER:
        from ..formats.jev import build_questions

        return build_questions(name, evidence.text, question.criteria)
    prompt = build_prompt(evidence, question.criteria, question.judge.template)
    effort = question.judge.settings.reasoning_effort
    return build_request(api, name, prompt, effort, max_tokens, evidence.digest if cache else None)


def _read(question: Question, api: Api, request: bytes, body: bytes) -> tuple[str, list[Vote] | Failed]:
    if question.model.startswith(f"{JEV_PROVIDER}/"):
        from ..formats.jev import read_answers

        return body.decode(errors="replace"), read_answers(body, question.criteria, question.model)
    text = read_text(api, request, body)
    return ("", text) if isinstance(text, Failed) else (text, read_votes(text, question.criteria, question.model))


def _halved(reply_tokens: int) -> int:
    return max(reply_tokens // 2, _LEAST_REPLY_TOKENS)


def _smaller(budget: int, window: int | None) -> int:
    if window is None:
        return budget // 2
    return min(budget * 3 // 4, window * _USUAL_CHARS_PER_TOKEN)
