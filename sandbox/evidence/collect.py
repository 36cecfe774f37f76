"""Collects what one judge may see of one trial, and lists what was shown and what was left out."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from hemra.common.sandbox_paths import EVIDENCE_PATHS, EvidenceKind, can_hold_evidence
from hemra.common.sandbox_protocol import EvidenceManifest, File, Verdict
from hemra.common.secrets.redaction import KNOWN_VALUE_MARK, MARK_START, Redactor
from hemra.common.verdicts import OPEN_TO_CODE, EvidenceItem
from hemra.formats.harbor.launched_trial import RECORDED
from hemra.formats.harbor.result import step_folders
from hemra.formats.harbor.trial_folder import EvidenceMissing, TrialFolder
from hemra.formats.judge.judge import Judge
from hemra.formats.size_limits import SizeLimit, limit_names
from hemra.gateway.policy.shared_text import SharedText
from hemra.rubric.llm.shared_steps import RenderedSteps
from hemra.store.records import Blob, Record, StoredDocument, Trial

from .artifacts import Artifact, HarborArtifacts, tool_folder
from .documents import DOCUMENTS, Document, Documents
from .images import TrajectoryImages
from .shared import HashedDocument, SharedDocuments, SharedReading, hashed, takes_rendered_steps

_NOT_CHECKED_FOR_SECRETS = (EVIDENCE_PATHS["trajectory"], EVIDENCE_PATHS["instruction"])


class Evidence:
    """The files that are sent to a sandbox for one judgment."""

    def __init__(self, judge: Judge) -> None:
        self.files: list[File] = []
        self.records: list[Record] = []
        """The documents, for the store to keep."""
        self.manifest = EvidenceManifest(
            declared=[EVIDENCE_PATHS[read] for read in judge.reads], moved=dict(judge.paths)
        )
        self.rendered_steps: RenderedSteps | None = None
        """If it is set, the sandbox gets no file of the trajectory, and asks for the steps that it needs."""
        self.prompt_text: SharedText | None = None
        self.lacks_images = False
        self.for_code: Evidence | None = None
        """The same evidence with its secrets not redacted.

        It is set only if there are secrets and the judge runs code.
        """
        self.lost_secrets: list[str] = []
        """The paths that the judge's code gets in redacted form, because only the store's copies still exist."""
        self.stable_digest: str | None = None
        """The digest to use if a secret was redacted. It ignores which keys are set, so verdicts stay valid."""
        self._hashes: list[str] = []
        self._maybe_redacted: list[File] = []
        self._by_origin: dict[str | None, File] = {}

    @property
    def digest(self) -> str:
        if self.stable_digest:
            return self.stable_digest
        listed = [(file.paths, file.executable) for file in self.files]
        manifest = (self.manifest.notes, self.manifest.left_out, self.manifest.empty_folders)
        return hashlib.sha256(msgspec.msgpack.encode((listed, self._hashes, manifest))).hexdigest()[:32]

    @property
    def folders(self) -> set[str]:
        paths = (path for file in self.files for path in file.paths)
        return {
            "/" + path.split("/", 2)[1]
            for path in (*paths, *self.manifest.declared, *filter(can_hold_evidence, self.manifest.moved))
        }

    def holds(self, mark: bytes) -> bool:
        """Returns whether any file's content or name contains this redaction mark."""
        return any(mark in file.data or mark.decode() in file.paths[0] for file in self._maybe_redacted)

    def add_document(self, trial: str, read: EvidenceKind, hashed_document: HashedDocument) -> None:
        document, sha256, has_redactions = hashed_document
        self.files.append(file := File([EVIDENCE_PATHS[read]], document.data))
        self._hashes.append(sha256)
        if has_redactions:
            self._maybe_redacted.append(file)
        self.manifest.left_out |= document.gaps
        if document.note:
            self.manifest.notes[EVIDENCE_PATHS[read]] = document.note
        kept = StoredDocument(
            trial=trial,
            read=read,
            sha256=sha256,
            note=document.note,
            gaps=document.gaps,
            size_limits=limit_names(document.gaps),
        )
        self.records += [Blob(sha256=sha256, data=document.data), kept]

    def add_images(self, images: TrajectoryImages) -> None:
        self.manifest.left_out |= images.gaps
        self.lacks_images = bool(images.gaps)
        for path, data in images.files.items():
            self._add(self._by_origin.setdefault(path, File([path], data)))

    def add_artifacts(self, artifacts: Iterable[Artifact], *, as_workspace: bool) -> None:
        for artifact in artifacts:
            origin = artifact.origin
            paths = [] if as_workspace else [artifact.path]
            twin = self._by_origin.get(origin)
            if twin is not None and twin.data == artifact.content:
                twin.paths += paths
                self.manifest.twins |= dict.fromkeys(paths, twin.paths[0])
                continue
            if origin and twin is None:
                if as_workspace or can_hold_evidence(origin):
                    paths.append(origin)
                else:
                    self.manifest.moved.setdefault(origin, artifact.path)
            if isinstance(artifact.content, str):
                self.manifest.left_out |= dict.fromkeys(paths, artifact.content)
            elif paths:
                self._add(file := File(paths, artifact.content, artifact.executable))
                if origin:
                    self._by_origin.setdefault(origin, file)

    def account(self, verdict: Verdict, runs_code: bool) -> list[EvidenceItem]:
        """Returns the judgment's evidence list: what the engine showed to its models, and everything else."""
        unread = {item.path: item for item in verdict.evidence}
        items = []
        for file, sha256 in zip(self.files, self._hashes, strict=True):
            seen = [unread.pop(path) for path in file.paths if path in unread]
            if seen:
                item = max(seen, key=lambda one: bool(one.for_size))
            elif not verdict.criteria:
                item = EvidenceItem(
                    file.paths[0], "left_out", "the judgment ended before it said what it showed", for_size=False
                )
            elif runs_code:
                item = EvidenceItem(file.paths[0], "shown", OPEN_TO_CODE)
            else:
                item = EvidenceItem(file.paths[0], "left_out", "the rubric does not name it", for_size=False)
            reason = item.reason or self.manifest.notes.get(item.path)
            items.append(msgspec.structs.replace(item, reason=reason, size=len(file.data), sha256=sha256))
        for path, reason in self.manifest.left_out.items():
            # Report a size limit only if a model was meant to see the file, or if code could have opened it.
            is_open_to_code = runs_code and isinstance(reason, SizeLimit) and not tool_folder(f"{path}/")
            for_size = is_open_to_code or bool(path in unread and unread[path].for_size)
            unread[path] = EvidenceItem(path, "left_out", str(reason), for_size=for_size)
        return items + list(unread.values())

    def _add(self, file: File) -> None:
        self.files.append(file)
        self._hashes.append(hashlib.sha256(file.data).hexdigest())
        self._maybe_redacted.append(file)


def collect(
    judge: Judge,
    trial: Trial,
    folder: TrialFolder,
    kept: dict[EvidenceKind, Document],
    tasks: Path | None,
    reading: SharedReading | None = None,
) -> Evidence:
    """Collects the evidence. Raises `EvidenceMissing` if the judge needs something that was not recorded."""
    evidence = _collect(judge, trial, folder, kept, tasks, reading)
    if judge.rubric.runs_code and evidence.holds(MARK_START):
        _add_secrets(evidence, folder, partial(_collect, judge, trial, kept=kept, tasks=tasks))
    elif evidence.holds(KNOWN_VALUE_MARK):
        # Hash the evidence as if no key's value were known, so that a verdict stays valid after a key changes.
        unmarked = {read: document for read, document in kept.items() if KNOWN_VALUE_MARK not in document.data}
        with suppress(EvidenceMissing):
            by_shape = TrialFolder(folder.path, Redactor())
            evidence.stable_digest = _collect(judge, trial, by_shape, unmarked, tasks).digest
    return evidence


class _AsWritten(TrialFolder):
    """Reads the original of each file that this process redacted for the store."""

    def __init__(self, folder: TrialFolder, redactor: Redactor) -> None:
        super().__init__(folder.path, redactor)
        self._originals = folder.redactor.originals

    def read_unredacted(self, name: str, within: str = "") -> bytes:
        data = super().read_unredacted(name, within)
        return (MARK_START in data and self._originals.get(f"{self.path}/{name}")) or data


def _add_secrets(evidence: Evidence, folder: TrialFolder, read: Callable[[TrialFolder], Evidence]) -> None:
    """Adds a copy of the evidence for the judge's code, in which only HEMRA's own keys are redacted.

    Other secrets stay visible, because the code may have to check a key that the agent made.
    """
    whole = for_code = read(_AsWritten(folder, folder.redactor.keys_only))
    if for_code.holds(KNOWN_VALUE_MARK):
        whole = read(_AsWritten(folder, Redactor(shapes=False)))
    for_code.manifest.secrets = sorted(
        {value for file in for_code.files for value in folder.redactor.values_in(file.data)}
    )
    evidence.for_code, evidence.stable_digest = for_code, whole.digest
    is_in_a_store = (Path(folder.path).parent.parent / "events.log").exists()
    if is_in_a_store or folder.is_folder(RECORDED) or not folder.is_folder(""):
        # Redaction in the trajectory or the instruction does not matter. Checks of the trajectory only count steps and
        # calls, and the instruction is not the agent's work.
        work = (file for file in whole.files if file.paths[0] not in _NOT_CHECKED_FOR_SECRETS)
        evidence.lost_secrets = [file.paths[0] for file in work if MARK_START in file.data]


def _collect(
    judge: Judge,
    trial: Trial,
    folder: TrialFolder,
    kept: dict[EvidenceKind, Document],
    tasks: Path | None,
    reading: SharedReading | None = None,
) -> Evidence:
    evidence = Evidence(judge)
    reads = judge.reads
    documents = Documents(trial, folder, kept, tasks)
    shared = reading.get(documents) if reading and not set(reads).isdisjoint(DOCUMENTS) else SharedDocuments({})
    for read in (read for read in reads if read in DOCUMENTS):
        evidence.add_document(trial.id, read, shared.by_kind.get(read) or hashed(documents.get(read)))
    if "trajectory" in reads:
        evidence.add_images(shared.images or documents.images())
    if shared.rendered_steps and takes_rendered_steps(judge):
        evidence.rendered_steps, evidence.prompt_text = shared.rendered_steps, shared.prompt_text
    last_step = step_folders(trial.steps)[-1]
    if "workspace" in reads:
        source = RECORDED if folder.is_folder(f"{RECORDED}artifacts") else last_step
        collected = HarborArtifacts(folder, source)
        evidence.add_artifacts(collected.workspace(), as_workspace=True)
        evidence.manifest.empty_folders = collected.empty_workspace_folders()
    if "artifacts" in reads:
        evidence.add_artifacts(HarborArtifacts(folder, last_step).artifacts(judge.named_paths), as_workspace=False)
    evidence.manifest.size_limits = limit_names(evidence.manifest.left_out)
    return evidence
