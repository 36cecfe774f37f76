"""The messages between a sandbox's owner and the gateway."""

from typing import NamedTuple

from hemra.common.channels import Inbox, Outbox
from hemra.common.sandbox_protocol import ModelCall, ModelReply, TunnelData
from hemra.common.verdicts import Failed
from hemra.formats.judge.judge import Route
from hemra.gateway.batch.lines import JudgmentLines
from hemra.gateway.policy.shared_text import SharedText
from hemra.gateway.upstream.client import ProviderStop
from hemra.store.journal import Journal
from hemra.store.records import Caller


class ClockPaused(NamedTuple):
    """Says whether a call is waiting for a rate limit or a cap. That time does not count toward the judge's timeout."""

    waiting: bool


ToGateway = ModelCall | TunnelData
FromGateway = ModelReply | TunnelData | ClockPaused | Failed | ProviderStop
"""A `Failed` says why a tunnelled call failed, because the program that made the call may not report it."""


class Session(NamedTuple):
    """One sandbox's channels to the gateway, with its routes and limits.

    Closing `calls` cancels the calls in flight. `answers` closes once all calls are in the journal. If the gateway
    stops, it leaves both channels open. The owner is then cancelled, and does not record a failed judgment.
    """

    caller: Caller
    routes: tuple[Route, ...]
    max_calls: int
    calls: Inbox[ToGateway]
    answers: Outbox[FromGateway]
    journal: Journal
    token: str = ""
    """The API key that tunnelled requests must use."""
    planned_calls: int = 1
    stops_alone: bool = False
    """If true, a `ProviderStop` is sent to this session's owner, and the other sessions continue."""
    lines: JudgmentLines | None = None
    """Set if the calls go through a provider's batch API. Only the gateway may use it until `answers` closes."""
    shared_text: SharedText | None = None
    """A long text that this sandbox's requests probably hold, as do those of the trial's other judges."""
