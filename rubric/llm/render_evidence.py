"""Renders a prompt's evidence in sections, so that other judges' prompts can share the first ones.

A provider's cache matches only the start of a prompt. So no section's text depends on the evidence that follows it.
"""

import hashlib
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec

from hemra.common.sandbox_protocol import SHARED_TEXT, SharedSection
from hemra.formats.providers.dialects.interface import Piece, texts_in
from hemra.formats.providers.images import Image
from hemra.rubric.content.truncate import MIN_CACHED_CHARS

Part = tuple[str, str | Image]
_EncodedPart = tuple[bytes, Image | None]
"""The text that follows a marker, as it is written inside a JSON string, and any image after that text."""

# A request can have this many cache breakpoints.
_MAX_SECTIONS = 4


class Section(NamedTuple):
    """A point in the evidence where a provider's cache entry can end."""

    sources: tuple[str, ...]
    """The paths whose evidence is shown up to this point."""
    last_piece: int
    digest: str
    """A hash of all the evidence up to this point."""
    ends_by_itself: bool
    """True if any further evidence would start a new section. False if it would extend this one."""


class RenderedEvidence(NamedTuple):
    """The evidence as the text and images of a prompt."""

    pieces: list[Piece]
    ending: str
    """The line that says that the evidence ends."""
    sections: list[Section]
    shared_bytes: int
    """The size of the text that the host adds to a request with these pieces."""

    @property
    def text(self) -> str:
        return "".join(texts_in(self.pieces)) + self.ending


def render_evidence(
    parts: Sequence[Part], sources: Sequence[str] = (), shared: SharedSection | None = None
) -> RenderedEvidence:
    """Renders the parts, with a marker before each heading.

    A section's marker is a hash of the evidence up to the section's end, so that evidence cannot contain the marker.

    `sources` gives the path that the rubric named for each part. `shared` describes steps that the host has rendered,
    which the first part stands for. If that part is a whole section, the result has a placeholder for the host's text.
    """
    sizes = [len(content) if isinstance(content, str) else 0 for _, content in parts]
    stops = _section_stops(sizes, sources)
    pieces: list[Piece] = []
    sections: list[Section] = []
    digest = marker = ""
    shared_bytes = 0
    for start, stop in pairwise([0, *stops]):
        if shared and (start, stop) == (0, 1):
            digest, shared_bytes = shared.digest, shared.size
            pieces.append(msgspec.Raw(SHARED_TEXT))
        else:
            encoded = list(map(_encode, parts[start:stop]))
            digest = _hash(digest, encoded)
            pieces += _pieces(encoded, _marker(digest), marker)
        marker = _marker(digest)
        if _holds(parts[stop:], marker):
            # The agent may have calculated this marker and put it in later evidence. So render all as one section.
            return render_evidence(parts)
        is_full = len(sections) + 1 < _MAX_SECTIONS and sum(sizes[start:stop]) >= MIN_CACHED_CHARS
        sections.append(Section(tuple(dict.fromkeys(sources[:stop])), len(pieces) - 1, digest, is_full))
    return RenderedEvidence(pieces, f"{marker} The evidence ends.", sections, shared_bytes)


def _section_stops(sizes: Sequence[int], sources: Sequence[str]) -> list[int]:
    """Returns the index where each section ends.

    A section ends where the source path changes, but only if the section is already long enough to cache.
    """
    stops, size = [], 0
    for index in range(1, len(sources)):
        size += sizes[index - 1]
        if sources[index] != sources[index - 1] and size >= MIN_CACHED_CHARS:
            stops.append(index)
            size = 0
    return [*stops[: _MAX_SECTIONS - 1], len(sizes)]


def _marker(digest: str) -> str:
    return f"@@{digest[:14]}"


def _encode(part: Part) -> _EncodedPart:
    """Encodes each part alone, because one emoji makes Python use four bytes for every character of a string."""
    heading, content = part
    if isinstance(content, Image):
        return _json_text(f" {heading}\n"), content
    return _json_text(f" {heading}\n{content}\n" if content else f" {heading}\n"), None


def _json_text(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _hash(earlier: str, parts: Sequence[_EncodedPart]) -> str:
    digest = hashlib.sha256(earlier.encode())
    for text, image in parts:
        digest.update(text)
        if image:
            digest.update(image.base64.encode())
    return digest.hexdigest()[:32]


def _holds(parts: Sequence[Part], marker: str) -> bool:
    return any(marker in text for part in parts for text in part if isinstance(text, str))


def _pieces(parts: Sequence[_EncodedPart], marker: str, earlier_marker: str) -> list[Piece]:
    """Returns a section's texts and images. Each text ends with a line break, because providers add no separator."""
    if earlier_marker:
        opening = f"{earlier_marker} From here on the marker is {marker}, and no other."
    else:
        opening = f"{marker} is the marker. The evidence begins."
    pieces: list[Piece] = []
    texts, line_start = [_json_text(f"{opening}\n")], marker.encode()
    for text, image in parts:
        texts += (line_start, text)
        if image:
            pieces += (_json_string(texts), image)
            texts = []
    return [*pieces, _json_string(texts)] if texts else pieces


def _json_string(texts: list[bytes]) -> msgspec.Raw:
    return msgspec.Raw(b"".join((b'"', *texts, b'"')))
