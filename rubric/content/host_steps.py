"""A trajectory that the host has rendered and keeps. A sandbox fetches only the steps that it needs.

Usually those are the few steps that the judge cites. Until then, one block stands for all of them.
"""

from collections.abc import Sequence
from functools import cached_property

import msgspec

from hemra.common.sandbox_paths import EVIDENCE_PATHS
from hemra.common.sandbox_protocol import SharedSection
from hemra.common.verdicts import Citation
from hemra.rubric.context import GradingContext

from .check_citations import is_cited, is_where_cited
from .read_file import ContentBlock
from .truncate import MIN_CACHED_CHARS, CallContent, size_of

_PATH = EVIDENCE_PATHS["trajectory"]
_BLOCKS = msgspec.msgpack.Decoder(list[ContentBlock])

STAND_IN = ContentBlock(_PATH, "the steps that the host keeps", " " * MIN_CACHED_CHARS, source=_PATH)
"""Like the steps, it is the agent's work and is long enough to be a section. No model is ever shown it."""


def can_stand_in_for(blocks: Sequence[ContentBlock]) -> bool:
    is_long = sum(len(block.text) for block in blocks) >= len(STAND_IN.text)
    return is_long and any(block.is_work and block.text for block in blocks)


def fetch_blocks(context: GradingContext, steps: set[int] | None = None) -> list[ContentBlock]:
    """Returns the blocks of these steps, or by default of the whole trajectory."""
    assert context.fetch_steps
    return [msgspec.structs.replace(block, source=_PATH) for block in _BLOCKS.decode(context.fetch_steps(steps))]


class ContentWithStandIn(CallContent):
    """A call's evidence, in which `STAND_IN` takes the place of the steps."""

    def __init__(self, blocks: list[ContentBlock], section: SharedSection, context: GradingContext) -> None:
        super().__init__(blocks)
        self.shared_section = section
        self.size += section.characters - size_of([STAND_IN])
        self._context = context

    def in_full(self) -> CallContent:
        return self._in_full

    def blocks_to_check(self, citations: Sequence[Citation]) -> list[ContentBlock]:
        """Fetches the cited steps. If a quote is not where it was cited, fetches all steps, to look for it there."""
        steps = {citation.step for citation in citations if citation.step is not None}
        blocks = self._with_steps(fetch_blocks(self._context, steps) if steps else [])
        are_enough = all(not is_cited(one, STAND_IN) and is_where_cited(one, blocks) for one in citations)
        return blocks if are_enough else self.in_full().blocks

    @cached_property
    def _in_full(self) -> CallContent:
        return CallContent(self._with_steps(fetch_blocks(self._context)))

    def _with_steps(self, steps: list[ContentBlock]) -> list[ContentBlock]:
        place = self.blocks.index(STAND_IN)
        return [*self.blocks[:place], *steps, *self.blocks[place + 1 :]]
