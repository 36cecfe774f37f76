"""Runs many conversations at once over one line to the models, without threads."""

from collections.abc import Iterable
from typing import Protocol

from ..formats.frames import ModelCall, ModelReply
from .asking import Ballot, Conversation

CALLS_AT_ONCE = 8


class Models(Protocol):
    """Replies come in any order, each with its call's id."""

    def send(self, call: ModelCall) -> None: ...
    def receive(self) -> ModelReply: ...


def hold_conversations(conversations: Iterable[Conversation], models: Models) -> list[Ballot]:
    """Each conversation's ballot, in the order given."""
    ballots: dict[int, Ballot] = {}
    waiting: dict[int, Conversation] = {}

    def advance(number: int, conversation: Conversation, reply: ModelReply | None) -> None:
        try:
            call = next(conversation) if reply is None else conversation.send(reply)
        except StopIteration as finished:
            ballots[number] = finished.value
        else:
            call.id = number
            waiting[number] = conversation
            models.send(call)

    def wait_until(at_most: int) -> None:
        while len(waiting) > at_most:
            reply = models.receive()
            advance(reply.id, waiting.pop(reply.id), reply)

    for number, conversation in enumerate(conversations):
        wait_until(CALLS_AT_ONCE - 1)
        advance(number, conversation, None)
    wait_until(0)
    return [ballots[number] for number in range(len(ballots))]
