"""Reads a trial's transcript, redacted, from the store or else from the job's folder."""

from typing import NamedTuple

import msgspec

from hemra.common.lenient_json import UnreadableFile
from hemra.common.sandbox_paths import EVIDENCE_PATHS, EvidenceKind
from hemra.common.secrets.redaction import Redactor
from hemra.formats.harbor.trial_folder import EvidenceMissing, TrialFolder
from hemra.formats.transcripts.atif import Trajectory, decode_trajectory
from hemra.rubric.content.read_paths import TITLES
from hemra.rubric.content.render_trajectory import Entry, rendered_steps
from hemra.sandbox.evidence.documents import Documents
from hemra.store.records import Judgment, Trial
from hemra.store.run import StoredRun

_MAX_ARGUMENT_DEPTH = 8
_STAND_INS: dict[EvidenceKind, str] = {"instruction": "user", "output": "agent"}


class TranscriptStep(NamedTuple):
    """A step, with its entries as a judge would see them."""

    number: int | None
    """None for a stored instruction or last message that is shown in place of a lost transcript."""
    speaker: str
    entries: list[Entry]
    subagents: tuple[str, ...] = ()
    """The names of the subagents that the step is inside, outermost first."""
    is_repeated: bool = False

    @property
    def anchor(self) -> str:
        return f"stored-{self.speaker}" if self.number is None else f"step-{self.number}"


class Transcript(NamedTuple):
    """A trial's steps in reading order."""

    steps: list[TranscriptStep]
    problem: str | None = None
    """Why the transcript cannot be read. `steps` then holds only the instruction and the output, if they are stored."""
    gaps: tuple[str, ...] = ()


def load_transcript(
    run: StoredRun,
    trial: Trial,
    redactor: Redactor,
    judgment: Judgment | None = None,
    folder: TrialFolder | None = None,
) -> Transcript:
    """Loads a transcript. It prefers the copy that `judgment` was made from, because the citations refer to it.

    If the store has no copy, the trial's files are read through `folder`, if one is given.
    """
    kept = run.document(trial.id, "trajectory")
    hashes = (
        [item.sha256 for item in judgment.evidence if item.path == EVIDENCE_PATHS["trajectory"]] if judgment else []
    )
    stored = next((one for one in (*hashes, kept and kept.sha256) if one and run.has_blob(one)), None)
    try:
        if stored:  # Redact again, because an older release recognised fewer secrets.
            data, gaps = redactor.data(run.blob(stored)), kept.gaps if kept else {}
        else:
            folder = folder or TrialFolder(trial.folder, redactor)
            data, _, gaps = Documents(trial, folder, {}, None).get("trajectory")
        trajectory = decode_trajectory(data)[0]
    except (EvidenceMissing, UnreadableFile) as error:
        return Transcript(_stand_ins(run, trial, redactor), str(error))
    missing = tuple(f"{path.partition('#')[2]}: {reason}" for path, reason in gaps.items())
    return Transcript(_steps(trajectory), gaps=missing)


def readable_text(entry: Entry) -> str:
    """Returns an entry's text. A call's arguments are unescaped, so that code looks as it was written."""
    arguments = entry.call.arguments if entry.call else None
    if isinstance(arguments, str):
        return arguments
    if not isinstance(arguments, dict):
        return entry.text
    lines = []
    for name, value in arguments.items():
        text = _unescaped(value)
        lines.append(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    return "\n".join(lines)


def searched_text(step: TranscriptStep) -> str:
    """Returns all that a search looks at in a step: its texts, and the names of the tools that it calls."""
    tools = (entry.call.function_name for entry in step.entries if entry.call)
    return "\n".join((*tools, *map(readable_text, step.entries)))


def _unescaped(value: object, depth: int = 0) -> str:
    if isinstance(value, str):
        return value
    if value and depth < _MAX_ARGUMENT_DEPTH and isinstance(value, list | dict):
        if isinstance(value, list):
            return "\n".join(f"- {_unescaped(item, depth + 1)}" for item in value)
        return "\n".join(f"{name}: {_unescaped(item, depth + 1)}" for name, item in value.items())
    return msgspec.json.encode(value).decode()


def _steps(trajectory: Trajectory) -> list[TranscriptStep]:
    steps = []
    for numbered, entries in rendered_steps(trajectory):
        step, path = numbered.step, list(map(str, numbered.subagent))
        subagents = [f"Subagent {'.'.join(path[:depth])}" for depth in range(1, len(path) + 1)]
        if step.is_sidechain and not subagents:
            subagents = ["Subagent"]
        speaker = "agent" if step.is_agents else step.source[:40]
        steps.append(TranscriptStep(numbered.number, speaker, entries, tuple(subagents), bool(step.is_copied_context)))
    return steps


def _stand_ins(run: StoredRun, trial: Trial, redactor: Redactor) -> list[TranscriptStep]:
    steps = []
    for read, speaker in _STAND_INS.items():
        if (kept := run.document(trial.id, read)) and run.has_blob(kept.sha256):
            text = redactor.data(run.blob(kept.sha256)).decode(errors="replace")
            steps.append(TranscriptStep(None, speaker, [Entry("message", TITLES[EVIDENCE_PATHS[read]], text)]))
    return steps
