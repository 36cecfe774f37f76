"""Runs a judgment in a fresh sandbox: sends the evidence, relays model calls and receives the verdict.

Nothing that the sandbox sends is trusted.
"""

import codecs
import math
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import anyio
import msgspec
import trio

from hemra.common.channels import Inbox, Outbox, post
from hemra.common.sandbox_paths import EVIDENCE_PATHS, RUBRIC, is_under
from hemra.common.sandbox_protocol import (
    FROM_GUEST,
    MAX_GUEST_FRAME_BYTES,
    SHARED_TEXT,
    BadFrame,
    File,
    Files,
    FrameReader,
    GradeRequest,
    ModelCall,
    ProcessorGranted,
    ProcessorWanted,
    PromptOutline,
    Steps,
    StepsWanted,
    TunnelData,
    Verdict,
    encode_frame,
)
from hemra.common.secrets.redaction import Redactor
from hemra.common.verdicts import Failed, Scored
from hemra.formats.judge.judge import Judge
from hemra.formats.judge.judge_toml import DEFAULT_MEMORY_MB
from hemra.formats.providers.registry import split_model
from hemra.gateway.batch.lines import JudgmentLines
from hemra.gateway.budget.prices import context_window
from hemra.gateway.sessions.messages import ClockPaused, FromGateway, Session, ToGateway
from hemra.gateway.upstream.client import ProviderStop
from hemra.rubric.llm.shared_steps import RenderedSteps
from hemra.sandbox.evidence.collect import Evidence
from hemra.sandbox.interface import Kind, SandboxError, SandboxProvider, Stream, WorkerLost, kind_of, machine_of
from hemra.store.journal import Journal
from hemra.store.records import Caller

from .processor_pool import Claim, ProcessorShare

_FILES_FRAME_BYTES = 1 << 20

_FromHost = ProcessorGranted | Steps
"""The answers that do not come from the gateway."""


class SessionResult(NamedTuple):
    """The result of one attempt at a judgment."""

    verdict: Verdict | ProviderStop
    sandbox: Kind
    is_lost: bool
    """True if the cluster's worker was lost before there was a score. Such a failure is not the judge's fault."""


class _TimeLimit:
    """A judgment's time limit. It is paused while HEMRA makes the judgment wait for a processor or for the gateway."""

    def __init__(self, scope: trio.CancelScope, seconds: float) -> None:
        self.expire = scope.cancel
        self.left_when_paused: float | None = None
        self._scope = scope
        self._reasons: set[str] = set()
        scope.deadline = anyio.current_time() + seconds

    def pause(self, reason: str) -> None:
        self._reasons.add(reason)
        if self.left_when_paused is None:
            self.left_when_paused, self._scope.deadline = self._scope.deadline - anyio.current_time(), math.inf

    def resume(self, reason: str) -> None:
        self._reasons.discard(reason)
        if not self._reasons and self.left_when_paused is not None:
            self._scope.deadline, self.left_when_paused = anyio.current_time() + self.left_when_paused, None


class SandboxSession:
    """Runs one judge's judgments, each in a fresh sandbox."""

    def __init__(
        self,
        judge: Judge,
        sandboxes: SandboxProvider,
        gateway: Outbox[Session],
        pool: Outbox[Claim],
        redactor: Redactor,
        stops_alone: bool,
    ) -> None:
        self._judge = judge
        self._redactor = redactor
        self._sandboxes = sandboxes
        self._gateway = gateway
        self._pool = pool
        self._stops_alone = stops_alone
        self._rubric = msgspec.msgpack.encode(judge.rubric)
        named = judge.named_paths
        self._rubric_files = [
            _rubric_file(path, redactor.keys_only.data(data) if judge.rubric.runs_code else redactor.data(data))
            for path, data in ((f"{RUBRIC}/{name}", data) for name, data in judge.files.items())
            if judge.rubric.runs_code or any(is_under(path, wanted) for wanted in named)
        ]
        self._rubric_has_secrets = any(redactor.data(file.data) != file.data for file in self._rubric_files)

    @cached_property
    def _windows(self) -> dict[str, int]:
        return {model: size for model in self._judge.models if (size := context_window(*split_model(model)))}

    async def run(
        self,
        evidence: Evidence,
        caller: Caller,
        journal: Journal,
        shared_with: Sequence[PromptOutline] = (),
        lines: JudgmentLines | None = None,
    ) -> SessionResult:
        """Runs one judgment. Any failure other than a `ProviderStop` becomes a `Failed` verdict.

        When this returns, the sandbox has been killed and all its calls are in the journal.
        """
        settings = self._judge.settings
        calls, calls_inbox = anyio.create_memory_object_stream[ToGateway](1)
        answers_outbox, answers = anyio.create_memory_object_stream[FromGateway | _FromHost](1)
        evidence, lost_secrets = evidence.for_code or evidence, evidence.lost_secrets
        folders = evidence.folders | ({RUBRIC} if self._rubric_files else set())
        token = f"hemra-{os.urandom(16).hex()}"
        routes, planned = self._judge.routes, self._judge.planned_calls
        with calls, answers, calls_inbox, answers_outbox:
            session = Session(
                caller,
                routes,
                settings.max_calls,
                calls_inbox,
                answers_outbox,
                journal,
                token,
                planned,
                self._stops_alone,
                lines=lines,
                shared_text=evidence.prompt_text,
            )
            verdict: Verdict | ProviderStop | None = None
            kind, is_lost = self._sandboxes.kind, False
            try:
                async with self._sandboxes.start(settings.memory_mb, folders) as stream:
                    # Open the session only after the sandbox has started, to avoid a deadlock. When a run reaches its
                    # cost limit, the gateway waits for all open sessions. The stopped judgments keep their sandbox
                    # slots, so a session that is still waiting for a free slot would never end.
                    await post(self._gateway, session)
                    kind = kind_of(stream, self._sandboxes)
                    with answers_outbox.clone() as own_answers:
                        frames = self._initial_frames(evidence, token, shared_with)
                        verdict = await self._relay(
                            stream, frames, evidence.rendered_steps, calls, answers, own_answers
                        )
            except SandboxError as error:
                if verdict is None:
                    answers_outbox.close()
                if verdict is None or (isinstance(verdict, Verdict) and isinstance(verdict.outcome, Failed)):
                    verdict, is_lost = Verdict(Failed("sandbox", str(error))), isinstance(error, WorkerLost)
            calls.close()
            async for _ in answers:
                pass
        if isinstance(verdict, Verdict) and self._judge.rubric.runs_code:
            # Redact the verdict, because the judge's code may quote a secret that it read.
            redacted = self._redactor.data(msgspec.json.encode(_without_doubtful_score(verdict, lost_secrets)))
            verdict = msgspec.json.decode(redacted, type=Verdict)
        return SessionResult(verdict, kind, is_lost)

    async def _relay(
        self,
        stream: Stream,
        initial_frames: Iterator[bytearray],
        steps: RenderedSteps | None,
        calls: Outbox[ToGateway],
        answers: Inbox[FromGateway | _FromHost],
        own_answers: Outbox[_FromHost],
    ) -> Verdict | ProviderStop:
        seconds = self._judge.settings.timeout_sec
        verdict = Verdict(Failed("timeout", f"no verdict in {seconds:g} s; timeout_sec in judge.toml sets that"))
        errors: list[Failed | ProviderStop] = []
        share = ProcessorShare(self._pool, machine_of(self._sandboxes), self._judge.settings.cpus or 1)
        async with trio.open_nursery() as relay:
            time_limit = _TimeLimit(relay.cancel_scope, seconds)
            # Send before other tasks get a turn, so that this sandbox works while the host reads the next trial.
            for frame in initial_frames:
                await stream.send(frame)
                del frame  # Free it, because the judgment may wait a long time for its model.
            relay.start_soon(_send_answers, stream, answers, time_limit, errors)
            try:
                verdict = await _receive_verdict(stream, steps, calls, own_answers, share, time_limit)
            finally:
                share.give_back()
            relay.cancel_scope.cancel()
        stop = next((one for one in errors if isinstance(one, ProviderStop)), None)
        return stop or _with_gateway_errors(verdict, [one for one in errors if isinstance(one, Failed)])

    def _initial_frames(
        self, evidence: Evidence, token: str, shared_with: Sequence[PromptOutline]
    ) -> Iterator[bytearray]:
        """Yields the files and the request in several frames, so that a large workspace is never encoded at once."""
        batch: list[File] = []
        size = 0
        for file in (*self._rubric_files, *evidence.files):
            if evidence.rendered_steps and file.paths == [EVIDENCE_PATHS["trajectory"]]:
                continue
            if size > _FILES_FRAME_BYTES:
                yield encode_frame(Files(batch))
                batch, size = [], 0
            batch.append(file)
            size += len(file.data) + 100
        brief = msgspec.structs.replace(evidence.manifest, shared_with=list(shared_with))
        if steps := evidence.rendered_steps:
            brief.shared_section = steps.section
        if self._rubric_has_secrets:
            brief = msgspec.structs.replace(brief, secrets=brief.secrets or [])
        settings = self._judge.settings
        has_default_memory = settings.memory_mb == DEFAULT_MEMORY_MB
        job = GradeRequest(self._rubric, brief, self._windows, token, settings.max_calls, has_default_memory)
        yield encode_frame(Files(batch))
        yield encode_frame(job)


def _rubric_file(path: str, data: bytes) -> File:
    """Returns a rubric's file. If it is a script, its byte-order mark and Windows line endings are removed.

    They would make the script fail on every trial. The fingerprint ignores them, so those trials would not be judged
    again after the user corrected the file.
    """
    plain = data.removeprefix(codecs.BOM_UTF8)
    if b"\0" not in plain and (plain.startswith(b"#!") or path.endswith(".sh")):
        data = plain.replace(b"\r\n", b"\n")
    return File([path], data, executable=data.startswith(b"#!"))


async def _send_answers(
    stream: Stream,
    answers: Inbox[FromGateway | _FromHost],
    time_limit: _TimeLimit,
    errors: list[Failed | ProviderStop],
) -> None:
    async for answer in answers:
        if isinstance(answer, Failed):
            errors.append(answer)
        elif isinstance(answer, ProviderStop):
            errors.append(answer)
            time_limit.expire()
        elif isinstance(answer, ClockPaused) and answer.waiting:
            time_limit.pause("gateway")
        elif isinstance(answer, ClockPaused):
            time_limit.resume("gateway")
        else:
            # Give the send its own deadline. Otherwise a sandbox that stops reading could keep the time limit paused.
            with anyio.move_on_after(time_limit.left_when_paused) as stalled:
                await stream.send(encode_frame(answer))
            if stalled.cancelled_caught:
                time_limit.expire()


async def _receive_verdict(
    stream: Stream,
    steps: RenderedSteps | None,
    calls: Outbox[ToGateway],
    own_answers: Outbox[_FromHost],
    share: ProcessorShare,
    time_limit: _TimeLimit,
) -> Verdict:
    frames = FrameReader(FROM_GUEST, MAX_GUEST_FRAME_BYTES)
    try:
        while data := await stream.receive():
            frames.feed(data)
            while (message := frames.next()) is not None:
                if isinstance(message, Verdict):
                    return _checked(message)
                if isinstance(message, ProcessorWanted):
                    time_limit.pause("processor")
                    await share.take()
                    time_limit.resume("processor")
                    await own_answers.send(ProcessorGranted())
                    continue
                if isinstance(message, StepsWanted):
                    if steps is None:
                        raise BadFrame("it asked for steps that the host does not keep")
                    await own_answers.send(steps.encoded(message.numbers))
                    continue
                if not isinstance(message, TunnelData) or message.data:
                    share.give_back()  # Release the processor while the judgment waits for a model.
                if steps and isinstance(message, ModelCall):
                    message.body = message.body.replace(SHARED_TEXT, steps.text, 1)
                await post(calls, message)
    except BadFrame as error:
        return Verdict(Failed("crash", f"the sandbox broke the protocol: {error}"))
    except anyio.BrokenResourceError:
        return Verdict(Failed("quota", "the sandbox kept making calls that the gateway refused"))
    return Verdict(Failed("sandbox", "the sandbox ended without a verdict: killed, or over its memory_mb"))


def _without_doubtful_score(verdict: Verdict, lost_secrets: list[str]) -> Verdict:
    """Turns a score into a failure if a check in code may have failed only because the evidence was redacted."""
    has_missed = any(not one.models and one.value != 1 for one in verdict.criteria)
    if lost_secrets and has_missed and isinstance(verdict.outcome, Scored):
        why = f"a check in code did not pass, perhaps because the store's copy of {lost_secrets[0]} is redacted"
        failure = Failed("policy", f"{why}; judge the agent's own files, or use this judge when you run the tasks")
        return msgspec.structs.replace(verdict, outcome=failure)
    return verdict


def _checked(verdict: Verdict) -> Verdict:
    numbers = [number for one in verdict.criteria for number in (one.value, one.weight) if number is not None]
    if isinstance(verdict.outcome, Scored):
        numbers += verdict.outcome.rewards.values()
        if not verdict.outcome.rewards or any(one.value is None for one in verdict.criteria):
            return Verdict(Failed("bad_verdict", "the sandbox gave a score that not every criterion supports"))
    if not all(map(math.isfinite, numbers)):
        return Verdict(Failed("bad_verdict", "the sandbox gave a score that is not a finite number"))
    return verdict


def _with_gateway_errors(verdict: Verdict, errors: list[Failed]) -> Verdict:
    """Adds the gateway's errors, because a judge's code may hide a failed call or give a score after its quota ends."""
    outcome = verdict.outcome
    if spent := next((failure for failure in errors if failure.cause == "quota"), None):
        outcome = spent
    elif errors and isinstance(outcome, Failed) and outcome.cause in ("crash", "bad_verdict"):
        outcome = Failed(errors[-1].cause, f"{errors[-1].detail}; then {outcome.detail}")
    return msgspec.structs.replace(verdict, outcome=outcome)
