"""Renders a trajectory once, on the host, for all the judges whose prompts start with it."""

from collections.abc import Container
from typing import NamedTuple

import msgspec

from hemra.common.sandbox_paths import EVIDENCE_PATHS
from hemra.common.sandbox_protocol import SharedSection, Steps
from hemra.formats.transcripts.atif import Trajectory
from hemra.rubric.content.host_steps import can_stand_in_for
from hemra.rubric.content.read_file import ContentBlock
from hemra.rubric.content.read_paths import TRAJECTORY_TITLE
from hemra.rubric.content.render_trajectory import step_blocks
from hemra.rubric.content.truncate import size_of

from .render_evidence import render_evidence


class RenderedSteps(NamedTuple):
    """A trajectory with no images. A sandbox is sent only `section`, and asks for the blocks that it needs."""

    blocks: list[ContentBlock]
    section: SharedSection
    text: bytes
    """The first section of a prompt, as a JSON string."""

    def encoded(self, steps: Container[int | None] | None) -> Steps:
        return Steps(msgspec.msgpack.encode([one for one in self.blocks if steps is None or one.step in steps]))


def render_steps(trajectory: Trajectory) -> RenderedSteps | None:
    """Returns None if there is too little text to be worth sharing."""
    path = EVIDENCE_PATHS["trajectory"]
    blocks = [ContentBlock(path, TRAJECTORY_TITLE), *step_blocks(trajectory, path)]
    if not can_stand_in_for(blocks):
        return None
    rendered = render_evidence([(block.heading, block.text) for block in blocks])
    (text,), (section,) = rendered.pieces, rendered.sections
    assert isinstance(text, msgspec.Raw)
    return RenderedSteps(blocks, SharedSection(section.digest, len(text), size_of(blocks)), bytes(text))
