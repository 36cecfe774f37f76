"""A call as one row."""

from datetime import UTC, datetime

from msgspec import Struct

from ..formats.usage import Usage
from ..store.run import Call, StoredRun


class CallExport(Struct):
    run: str
    at: str
    caller: str
    trial: str | None
    provider: str
    model: str | None
    path: str
    outcome: str
    status: int | None
    detail: str | None
    seconds: float | None
    usage: Usage | None
    cost: float | None
    request: str | None = None
    reply: str | None = None


def export_call(name: str, run: StoredRun, call: Call, *, bodies: bool = False) -> CallExport:
    started, ended = call
    trial = run.row("SELECT name FROM trials WHERE id = ?", started.caller.trial)
    return CallExport(
        run=name,
        at=datetime.fromtimestamp(started.at, UTC).isoformat(timespec="milliseconds"),
        caller=started.caller.name,
        trial=trial[0] if trial else started.caller.trial,
        provider=started.provider,
        model=started.model,
        path=started.path,
        outcome=ended.outcome if ended else "unfinished",
        status=ended.status if ended else None,
        detail=ended.detail if ended else None,
        seconds=round(ended.seconds, 4) if ended else None,
        usage=ended.usage if ended else None,
        cost=ended.cost if ended else None,
        request=run.blob(started.request).decode(errors="replace") if bodies else None,
        reply=run.blob(*ended.reply_pieces).decode(errors="replace") if bodies and ended and ended.reply else None,
    )
