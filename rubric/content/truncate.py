"""Fits evidence into a budget of characters. It cuts the largest blocks first, and lists what it cut."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from hemra.common.sandbox_protocol import SharedSection
from hemra.common.verdicts import Citation, EvidenceItem, Failed
from hemra.formats.providers.images import Image

from .read_file import ContentBlock

# The number of characters in a block's marker, and in the notice that a block was cut.
_BLOCK_OVERHEAD = 24
_CUT_OVERHEAD = 80
# The approximate cost of a large image, in characters of text.
_IMAGE_COST = 5000
# A block is dropped rather than cut to fewer characters than this.
_MIN_KEPT = 400
# No provider caches a prompt with less evidence than this.
MIN_CACHED_CHARS = 1500
OVER_WINDOW = "the whole does not fit the model's window"
OVER_RATE = "the whole is over the account's limit on tokens a minute"


class TruncatedContent(NamedTuple):
    """Evidence that fits a budget, with a list of what was shown, cut or left out."""

    blocks: list[ContentBlock]
    evidence: list[EvidenceItem]
    loss: Failed | None
    """The judgment's failure, if HEMRA can show none of the agent's work."""

    @property
    def parts(self) -> list[tuple[str, str | Image]]:
        """Returns the headings, each with its text or image."""
        return [(block.heading, block.image or block.text) for block in self.blocks]

    @property
    def sources(self) -> list[str]:
        return [block.source for block in self.blocks]


class CallContent:
    """The blocks that a call shows. Calls with the same files share one object, so the object can be a cache key."""

    def __init__(self, blocks: list[ContentBlock], *, is_part: bool = False) -> None:
        self.blocks = blocks
        self.is_part = is_part
        self.shared_section: SharedSection | None = None
        """Set if a block only stands for steps that the host keeps. Then use `in_full` to cut, split or render them."""
        self.size = size_of(blocks)

    def in_full(self) -> "CallContent":
        return self

    def blocks_to_check(self, citations: Sequence[Citation]) -> list[ContentBlock]:
        """Returns all the blocks that checking these citations needs."""
        return self.blocks

    @cached_property
    def whole(self) -> TruncatedContent:
        return _listed(self.blocks, self.blocks, {}, range(0), OVER_WINDOW)

    @cached_property
    def outline(self) -> str:
        return "\n".join(block.heading for block in self.blocks)


def size_of(blocks: Iterable[ContentBlock]) -> int:
    return sum(_fixed_cost(block) + len(block.text) for block in blocks)


def _fixed_cost(block: ContentBlock) -> int:
    return _BLOCK_OVERHEAD + len(block.heading) + (_IMAGE_COST if block.image else 0)


def fit(blocks: list[ContentBlock], budget: int, reason: str = OVER_WINDOW) -> TruncatedContent:
    """Cuts the blocks to `budget` characters. `reason` explains the cuts to the model and to the user."""
    dropped = range(0)
    longest = None
    if size_of(blocks) > budget:
        dropped = _middle_to_drop(blocks, budget)
        longest = _longest_allowed(blocks[: dropped.start] + blocks[dropped.stop :], budget)
    kept: list[ContentBlock] = []
    cut: dict[str, int] = {}
    for index, block in enumerate(blocks):
        if index in dropped:
            cut[block.path] = cut.get(block.path, 0) + len(block.text)
            if index == dropped.start:
                heading = f"{len(dropped):,} pieces are left out here: {reason}"
                kept.append(ContentBlock(block.path, heading, source=block.source))
            continue
        if longest is not None and len(block.text) > longest + _CUT_OVERHEAD:
            excess = len(block.text) - longest
            head = longest // 2
            heading = f"{excess:,} characters are cut here; it goes on"
            kept.append(replace(block, text=block.text[:head]))
            kept.append(replace(block, heading=heading, text=block.text[head + excess :]))
            cut[block.path] = cut.get(block.path, 0) + excess
        else:
            kept.append(block)
    return _listed(blocks, kept, cut, dropped, reason)


def _listed(
    blocks: list[ContentBlock], kept: list[ContentBlock], cut: dict[str, int], dropped: range, reason: str
) -> TruncatedContent:
    """Returns the kept blocks, and lists whether each path was shown, cut or left out.

    `cut` has the number of characters that each path lost.
    """
    shown = {block.path for block in blocks[: dropped.start] + blocks[dropped.stop :]}
    by_path = {block.path: block for block in blocks}
    evidence = [_item(block, cut.get(path), path in shown, reason) for path, block in by_path.items()]
    loss = None
    if lost := _lost_work(blocks, dropped):
        detail = f"none of the agent's work can be shown: {lost.path}: {lost.left_out or reason}"
        loss = Failed("crash" if lost.left_out and not lost.for_size else "too_long", detail)
    return TruncatedContent(kept, evidence, loss)


def _item(block: ContentBlock, cut: int | None, shown: bool, reason: str) -> EvidenceItem:
    if block.left_out:
        return EvidenceItem(block.path, "left_out", str(block.left_out), for_size=block.for_size)
    if not shown:
        return EvidenceItem(block.path, "left_out", reason, for_size=True)
    if cut is None:
        return EvidenceItem(block.path, "shown")
    return EvidenceItem(block.path, "cut", reason, cut_chars=cut, for_size=True)


def _lost_work(blocks: list[ContentBlock], dropped: range) -> ContentBlock | None:
    """Returns the first block of the agent's work, if there is such work and none of it is shown. Otherwise None."""
    lost = None
    for index, block in enumerate(blocks):
        has_content = bool(block.text or block.image)
        if block.is_work and has_content and index not in dropped:
            return None
        if block.is_work and (has_content or block.for_size or block.needed or block.is_binary):
            lost = lost or block
    return lost


def _middle_to_drop(blocks: list[ContentBlock], budget: int) -> range:
    """Returns the blocks to drop, so that the remaining blocks are not cut too short to be useful.

    They are taken from the middle, because the start and the end matter most.
    """
    start, stop = 0, len(blocks)
    while start < stop:
        from_start = start <= len(blocks) - stop
        block = blocks[start if from_start else stop - 1]
        budget -= _fixed_cost(block) + min(len(block.text), _MIN_KEPT + _CUT_OVERHEAD)
        if budget < 0:
            break
        start, stop = (start + 1, stop) if from_start else (start, stop - 1)
    return range(start, stop)


def _longest_allowed(blocks: list[ContentBlock], budget: int) -> int | None:
    remaining = budget - sum(map(_fixed_cost, blocks))
    lengths = sorted(len(block.text) for block in blocks)
    for index, length in enumerate(lengths):
        share = remaining // (len(lengths) - index)
        if length > share:
            return max(share - _CUT_OVERHEAD, 0)
        remaining -= length
    return None


def merge_evidence(lists: Iterable[Sequence[EvidenceItem]]) -> list[EvidenceItem]:
    """Merges the calls' lists into one item for each path. It keeps the item of the call that showed the least."""
    rank = {"shown": 0, "cut": 1, "left_out": 2}
    merged: dict[str, EvidenceItem] = {}
    for item in (item for items in {id(items): items for items in lists}.values() for item in items):
        known = merged.setdefault(item.path, item)
        if item is not known:
            merged[item.path] = max(
                known, item, key=lambda one: (bool(one.for_size), rank[one.state], one.cut_chars or 0, one.parts or 0)
            )
    return list(merged.values())
