"""Brings a run's search index up to date. Only what has changed is read."""

import os
from collections.abc import Iterator
from contextlib import suppress

from hemra.analysis.runs.cells import RunView
from hemra.analysis.runs.measure_names import measure_id
from hemra.common.lenient_json import UnreadableFile
from hemra.common.secrets.redaction import Redactor
from hemra.common.verdicts import CriterionResult
from hemra.formats.harbor.stored_trajectory import TRAJECTORY
from hemra.formats.harbor.trial_folder import TrialFolder
from hemra.report.links import measure_address
from hemra.store.measures import measures_of
from hemra.store.run import StoredRun
from hemra.store.search.index import Document, FileStamps, Key, Passage, SearchIndex, Source, trial_versions

from .load import load_transcript, searched_text
from .step_view import citations_of


def outdated(view: RunView, index: SearchIndex) -> dict[Key, str]:
    """Returns the new version stamp of each missing or outdated document. Removes the documents of deleted trials."""
    known = index.stamps()
    stamps: dict[Key, str] = {}
    for trial in trial_versions(view.run):
        own: dict[Source, str] = {"transcript": trial.transcript_stamp, "reasoning": trial.reasoning_stamp}
        for source, stamp in own.items():
            indexed, files = known.pop((trial.id, source), (None, {}))
            if indexed != stamp or _have_changed(trial.folder, files):
                stamps[trial.id, source] = stamp
    index.remove(known)
    return stamps


def read_document(view: RunView, key: Key, stamp: str, redactor: Redactor) -> Document:
    run, (trial_id, source) = view.run, key
    row = run.trial_with_id(trial_id)
    if row is None:  # Another command removed the trial from the run after it was listed.
        return Document(key, stamp, [])
    trial = run.trial(row)
    if source == "transcript":
        folder = _StampingFolder(trial.folder, redactor)
        transcript = load_transcript(run, trial, redactor, folder=folder)
        steps = [Passage(searched_text(step), step.number) for step in transcript.steps]
        return Document(key, stamp, steps, transcript.problem is None, base_of(run, key), folder.stamps)
    passages = list(_reasoning(None, trial.dataset_criteria, redactor))
    for name, judge in view.judges.items():
        if latest := run.latest(judge, trial_id):
            passages += _reasoning(name, run.judgment(latest).criteria, redactor)
    return Document(key, stamp, passages)


def base_of(run: StoredRun, key: Key) -> bytes:
    """Returns the trajectory that the index uses to compress a document, or empty bytes if there is none.

    It may hold secrets, so it is never shown or stored in the index.
    """
    trial_id, source = key
    if source == "transcript":
        if kept := run.document(trial_id, "trajectory"):
            return run.blob(kept.sha256)
        if row := run.trial_with_id(trial_id):
            with suppress(UnreadableFile):
                return TrialFolder(row.folder, Redactor()).read_unredacted(TRAJECTORY, within="agent")
    return b""


def _reasoning(judge: str | None, criteria: list[CriterionResult], redactor: Redactor) -> Iterator[Passage]:
    for measure, criterion in zip(measures_of(criteria), criteria, strict=True):
        texts = dict.fromkeys((criterion.reasoning, *(vote.reasoning for vote in criterion.votes)))
        if text := "\n".join(filter(None, texts)):
            step = next((one.step for one in citations_of(criterion) if one.found and one.step is not None), None)
            anchor = measure_address(measure_id(measure), judge)
            yield Passage(redactor.text(text), step, judge, criterion.name, anchor)


class _StampingFolder(TrialFolder):
    """Stamps each file and folder just before it is read, even one that is missing.

    Only reading a trajectory shows which files it is made from, and the agent's folder can be too large to list.
    """

    def __init__(self, path: str, redactor: Redactor) -> None:
        super().__init__(path, redactor)
        self.stamps: dict[str, str] = {}

    def read_unredacted(self, name: str, within: str = "") -> bytes:
        self._note(name)
        return super().read_unredacted(name, within)

    def _list(self, folder: str, holding: str) -> tuple[list[tuple[str, os.stat_result]], list[str]]:
        self._note(folder)
        return super()._list(folder, holding)

    def _note(self, name: str) -> None:
        name = self.redactor.text(name)  # The name is stored, and the agent may have put a secret in it.
        self.stamps.setdefault(name, _stamp(self.path, name))


def _have_changed(folder: str, files: FileStamps) -> bool:
    return any(_stamp(folder, name) != stamp for name, stamp in files.items())


def _stamp(folder: str, name: str) -> str:
    try:
        status = os.stat(f"{folder}/{name}")
    except (OSError, ValueError):  # A trajectory can link to a name that no file can have.
        return ""
    return f"{status.st_size} {status.st_ctime_ns}"  # Use ctime, because a copy can keep the old mtime.
