"""Reads, totals and follows the call logs: each run's, and the standalone gateway's."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from ..report.export import CallExport, export_call
from ..store.calls import ended_between
from ..store.folder import Store
from ..store.log import FIRST_RECORD
from ..store.records import UNCOUNTED
from ..store.run import Call, StoredRun
from .tokens import check_token_name

GATEWAY = "(gateway)"
"""Stands for the run, in the standalone gateway's calls."""

_POLL_SECONDS = 0.2


class Wanted(NamedTuple):
    """With neither a run nor a token, every log is read."""

    run: str | None = None
    token: str | None = None
    judge: str | None = None
    model: str | None = None
    outcome: str | None = None
    since: float = 0.0

    def matches(self, call: Call) -> bool:
        started, ended = call
        return (
            started.at >= self.since
            and (self.token or self.judge) in (None, started.caller.name)
            and (self.model is None or fnmatchcase(started.model or "", self.model))
            and self.outcome in (None, ended.outcome if ended else "unfinished")
        )


class Total(Struct):
    run: str
    caller: str
    model: str | None
    calls: int = 0
    """Those that count against a quota."""
    uncounted: int = 0
    """Refused by the gateway, or turned away by the provider."""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0
    """Calls whose cost is unknown, and so is not in `cost`."""

    def add(self, call: CallExport) -> None:
        if call.outcome in UNCOUNTED:
            self.uncounted += 1
            return
        self.calls += 1
        self.cost = round(self.cost + (call.cost or 0), 12)
        self.unpriced += call.cost is None
        if call.usage:
            self.input_tokens += call.usage.input
            self.cached_tokens += call.usage.cache_read
            self.output_tokens += call.usage.output


def calls(store: Store, wanted: Wanted, *, bodies: bool = False) -> Iterator[CallExport]:
    """Each log's in the order that they began."""
    for name, open_log in _logs(store, wanted).items():
        with open_log() as log:
            found = filter(wanted.matches, log.calls(caller=wanted.token or wanted.judge))
            yield from (export_call(name, log, call, bodies=bodies) for call in found)


def totals(made: Iterable[CallExport]) -> list[Total]:
    """For each caller and model."""
    groups: dict[tuple[str, str, str | None], Total] = {}
    for call in made:
        if (group := (call.run, call.caller, call.model)) not in groups:
            groups[group] = Total(*group)
        groups[group].add(call)
    return sorted(groups.values(), key=lambda total: (total.run, total.caller, total.model or ""))


def follow(store: Store, wanted: Wanted, *, bodies: bool = False) -> Iterator[list[CallExport]]:
    """The calls that end from now on, in batches, for ever. The first batch is empty, and comes at once."""
    with ExitStack() as held:
        logs = {name: held.enter_context(open_log()) for name, open_log in _logs(store, wanted).items()}
        read = {name: log.catch_up() for name, log in logs.items()}
        yield []
        while True:
            time.sleep(_POLL_SECONDS)
            for name, open_log in _logs(store, wanted).items():
                log = logs[name] = logs.get(name) or held.enter_context(open_log())
                start, read[name] = read.get(name, FIRST_RECORD), log.catch_up()
                if found := list(filter(wanted.matches, ended_between(log, start, read[name]))):
                    yield [export_call(name, log, call, bodies=bodies) for call in found]


def _logs(store: Store, wanted: Wanted) -> dict[str, Callable[[], StoredRun]]:
    if wanted.token:
        check_token_name(store, wanted.token)
    names = [] if wanted.token else [wanted.run] if wanted.run else store.names()
    logs: dict[str, Callable[[], StoredRun]] = {name: partial(store.open, name) for name in names}
    if not wanted.run and not wanted.judge and store.gateway_log.exists():
        logs[GATEWAY] = store.open_gateway
    return logs
