"""Reads, redacts, parses and renders a trial's documents once for all the judges that need them."""

import hashlib
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hemra.common.lenient_json import UnreadableFile
from hemra.common.sandbox_paths import EVIDENCE_PATHS, EvidenceKind, is_under
from hemra.common.secrets.redaction import MARK_START
from hemra.formats.harbor.trial_folder import EvidenceMissing
from hemra.formats.judge.judge import Judge
from hemra.formats.size_limits import MAX_SHOWN_BYTES
from hemra.gateway.policy.shared_text import SharedText
from hemra.rubric.llm.shared_steps import RenderedSteps, render_steps

from .documents import DOCUMENTS, Document, Documents
from .images import TrajectoryImages


class HashedDocument(NamedTuple):
    """A document with its hash, and whether it contains a redaction mark."""

    document: Document
    sha256: str
    has_redactions: bool


def hashed(document: Document) -> HashedDocument:
    return HashedDocument(document, hashlib.sha256(document.data).hexdigest(), MARK_START in document.data)


class SharedDocuments(NamedTuple):
    """The documents that were read for all judges.

    A judge reads any other document itself, so that it gets the error that says why the document is missing.
    """

    by_kind: dict[EvidenceKind, HashedDocument]
    images: TrajectoryImages | None = None
    rendered_steps: RenderedSteps | None = None
    prompt_text: SharedText | None = None
    """The text of the rendered steps, as the gateway checks it."""


class SharedReading:
    """Reads a trial's documents once, when the first judge needs them. It is thread-safe."""

    def __init__(self, judges: Sequence[Judge]) -> None:
        self.linked_files: dict[str, os.stat_result | None] = {}
        """The status of each file that the trajectory links to. Every judge's stamp needs it."""
        self._reads = {read for judge in judges for read in judge.reads if read in DOCUMENTS}
        # Render here only if several judges need the steps. One judge renders in its sandbox, on another processor.
        self._renders = sum(map(takes_rendered_steps, judges)) > 1
        self._lock = threading.Lock()
        self._shared: SharedDocuments | None = None

    def get(self, documents: Documents) -> SharedDocuments:
        with self._lock:
            self._shared = self._shared or self._read(documents)
            return self._shared

    def _read(self, documents: Documents) -> SharedDocuments:
        by_kind: dict[EvidenceKind, HashedDocument] = {}
        for read in self._reads:
            with suppress(EvidenceMissing):
                by_kind[read] = hashed(documents.get(read))
        if "trajectory" not in by_kind:
            return SharedDocuments(by_kind)
        renders = self._renders and len(by_kind["trajectory"].document.data) <= MAX_SHOWN_BYTES
        images, steps = documents.images(), _rendered_steps(documents) if renders else None
        return SharedDocuments(by_kind, images, steps, SharedText(steps.text) if steps else None)


def takes_rendered_steps(judge: Judge) -> bool:
    """Returns whether the judge needs only the trajectory's rendered steps, and not its file."""
    if "trajectory" not in judge.reads or judge.rubric.runs_code:
        return False
    return not any(is_under(EVIDENCE_PATHS["trajectory"], path) for path in judge.named_paths)


def _rendered_steps(documents: Documents) -> RenderedSteps | None:
    """Returns None if the trajectory is short, has media or is invalid. The sandbox handles those cases."""
    with suppress(UnreadableFile, ValueError, RecursionError):
        trajectory = documents.decoded_trajectory()
        if not any(trajectory.media()):
            return render_steps(trajectory)
    return None
