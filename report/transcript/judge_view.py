"""Works out which text of a transcript a judge was not shown."""

import re
from collections import defaultdict
from typing import Literal

from hemra.common.sandbox_paths import EVIDENCE_PATHS
from hemra.common.verdicts import OPEN_TO_AGENT, OPEN_TO_CODE
from hemra.rubric.content.render_trajectory import Entry
from hemra.rubric.llm.findings import QUOTED_FROM
from hemra.sandbox.evidence.recorded_prompts import PromptSection, sent_evidence
from hemra.store.records import Judgment
from hemra.store.run import StoredRun

from .load import Transcript, TranscriptStep

Extent = Literal["whole", "open", "cut", "cut_somewhere", "cut_unmatched", "none"]
Span = tuple[int, int]

_STEP_NUMBER = re.compile(r"step (\d+)")
_ENDING_CHARS = 64


class JudgeView:
    """The parts of a transcript that one judgment's model was sent. The recorded prompts show where it was cut."""

    def __init__(self, run: StoredRun, judgment: Judgment, transcript: Transcript) -> None:
        path = EVIDENCE_PATHS["trajectory"]
        by_path = {item.path: item for item in judgment.evidence}
        self.item = by_path.get(path)
        self.left_out = [item for item in judgment.evidence if item.path.startswith(f"{path}#")]
        self.extent: Extent = "none"
        self._sent = defaultdict[int | None, list[PromptSection]](list)
        self._by_ending = defaultdict[str, list[PromptSection]](list)
        self._documents: dict[str, str] = {}
        """The instruction (key "user") and the output (key "agent"), if the judge was given them."""
        self._unseen: dict[int, list[Span]] = {}
        """The spans of each entry that the prompts do not hold, by the entry's `id`."""
        if self.item and self.item.state == "shown":
            self.extent = "open" if self.item.reason in (OPEN_TO_AGENT, OPEN_TO_CODE) else "whole"
            return
        if self.item and self.item.state == "cut":
            sections, is_whole = sent_evidence(run, judgment)
            for section in sections:
                self._sent[_step_of(section)].append(section)
            for section in self._sent[None]:
                self._by_ending[section.text[-_ENDING_CHARS:]].append(section)
            self.extent = "cut" if is_whole and any(self._sent) else "cut_somewhere"
            self._unseen = {id(entry): self._gaps(step, entry) for step in transcript.steps for entry in step.entries}
            if self.extent == "cut" and not self._prompts_match(transcript, self.item.cut_chars or 0):
                self.extent = "cut_unmatched"
        for speaker, document in (("user", EVIDENCE_PATHS["instruction"]), ("agent", EVIDENCE_PATHS["output"])):
            item = by_path.get(document)
            if item and item.state != "left_out" and item.sha256 and run.has_blob(item.sha256):
                self._documents[speaker] = run.blob(item.sha256).decode(errors="replace")
        self._in_documents = self._messages_in_documents(transcript)

    def unseen(self, step: TranscriptStep, entry: Entry) -> list[Span]:
        """Returns the spans of the entry's text that the judge was not shown."""
        if self.extent not in ("none", "cut") or not entry.text or id(entry) in self._in_documents:
            return []
        return self._unseen.get(id(entry), [(0, len(entry.text))])

    def _prompts_match(self, transcript: Transcript, cut_chars: int) -> bool:
        """Returns whether the prompts hold the steps as they are shown now. If not, the marks would be wrong.

        An earlier release numbered and worded some steps differently, sent repeated output, and knew fewer secrets.
        """
        marked = 0
        for step in transcript.steps:
            for entry in step.entries:
                gaps = self._unseen[id(entry)]
                marked += sum(stop - start for start, stop in gaps)
                if any(start > 0 and stop == len(entry.text) for start, stop in gaps):
                    return False  # A cut keeps both ends of a text, so this text was sent with another ending.
        entries = {step.number: step.entries for step in transcript.steps}
        return marked <= cut_chars and all(
            any(section.heading.startswith(one.heading) and section.text in one.text for one in entries.get(number, ()))
            for number, sections in self._sent.items()
            for section in sections
            if number is not None and section.text and f": {QUOTED_FROM} " not in section.heading
        )

    def _gaps(self, step: TranscriptStep, entry: Entry) -> list[Span]:
        gaps, end = [], 0
        for start, stop in sorted(self._seen(step, entry)):
            if start > end:
                gaps.append((end, start))
            end = max(end, stop)
        return [*gaps, (end, len(entry.text))] if end < len(entry.text) else gaps

    def _seen(self, step: TranscriptStep, entry: Entry) -> list[Span]:
        """Returns the spans that were sent. A text may have been split between parts, or had its middle cut."""
        text = entry.text
        own = [section for section in self._sent.get(step.number, ()) if section.heading.startswith(entry.heading)]
        if not any(section.text and text.startswith(section.text) for section in own):
            return []
        if any(section.text == text for section in own):
            return [(0, len(text))]
        spans = [(start, start + len(piece.text)) for piece in own if (start := text.find(piece.text)) >= 0]
        # A piece after a cut has no step number in its heading. So find it by matching the text's last characters.
        last = self._by_ending.get(text[-_ENDING_CHARS:], ())
        headings = {section.heading for section in last if text.endswith(section.text)}
        for piece in self._sent.get(None, ()):
            if any(one.startswith(piece.heading) for one in headings) and (start := text.rfind(piece.text)) >= 0:
                spans.append((start, start + len(piece.text)))
        return spans

    def _messages_in_documents(self, transcript: Transcript) -> set[int]:
        """Finds the first messages that became the instruction, and the last messages that became the output."""
        found = set()
        for speaker, steps in (("user", transcript.steps), ("agent", transcript.steps[::-1])):
            document = self._documents.get(speaker, "")
            own = (entry for step in steps if step.speaker == speaker and not step.subagents for entry in step.entries)
            for entry in own:
                if entry.kind == "message" and (text := entry.text.strip()) and text in document:
                    found.add(id(entry))
                    document = document.replace(text, "", 1)
        return found


def _step_of(section: PromptSection) -> int | None:
    match = _STEP_NUMBER.match(section.heading)
    return int(match[1]) if match else None
