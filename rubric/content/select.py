"""Chooses the blocks that each call to a model is shown."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from hemra.common.errors import InputError
from hemra.common.sandbox_paths import EVIDENCE_PATHS, PROMPT_ORDER, TOOL_FOLDERS, is_under
from hemra.common.verdicts import Failed
from hemra.formats.providers.images import ImageLimits, image_limits
from hemra.formats.rewardkit.schema import CriteriaFileSettings, Criterion
from hemra.formats.rewardkit.tree import RubricGroup
from hemra.rubric.context import GradingContext

from .fit_images import fit_images
from .host_steps import STAND_IN, ContentWithStandIn
from .read_file import ContentBlock
from .read_paths import ContentReader
from .truncate import CallContent


class ContentSelector:
    """Selects the evidence for each call. Calls that name the same paths share one result."""

    def __init__(self, context: GradingContext) -> None:
        self._manifest = context.manifest
        self._context = context
        self._reader = ContentReader(context)
        self._contents: dict[object, CallContent | Failed] = {}

    def for_call(self, settings: CriteriaFileSettings, criteria: list[Criterion]) -> CallContent | Failed:
        limits = ImageLimits(0) if settings.kind == "jev" else image_limits(settings.panel or [settings.judge])
        wanted = (criteria[0].files or settings.files, settings.trajectory, settings.reference, limits)
        if wanted not in self._contents:
            self._contents[wanted] = self._select(*wanted)
        return self._contents[wanted]

    def _blocks(self, named: str, *, is_trajectory: bool = False) -> list[ContentBlock]:
        path = self._context.resolve(named)
        blocks = [replace(block, source=path) for block in self._reader.blocks(named, is_trajectory=is_trajectory)]
        is_rubric_file = is_under(path, self._context.folder) and not is_under(
            self._context.workspace, self._context.folder
        )
        if is_rubric_file or path == EVIDENCE_PATHS["instruction"]:
            return [replace(block, is_work=False) for block in blocks]
        # Do not report a size limit inside a tool's folder, such as .git, because such a folder is never shown.
        return [
            replace(block, for_size=False)
            if block.for_size and not TOOL_FOLDERS.isdisjoint(block.path.removeprefix(path).split("/"))
            else block
            for block in blocks
        ]

    def _select(
        self, files: Sequence[str], trajectory: str | None, reference: str | None, limits: ImageLimits
    ) -> CallContent | Failed:
        names_paths = bool(files or trajectory)
        if not names_paths:
            files = [path for path in self._manifest.declared if path != EVIDENCE_PATHS["trajectory"]]
            trajectory = (
                EVIDENCE_PATHS["trajectory"] if EVIDENCE_PATHS["trajectory"] in self._manifest.declared else None
            )
        named = (block for path in files for block in self._blocks(path))
        blocks = list({self._manifest.twins.get(block.path, block.path): block for block in named}.values())
        if trajectory:
            blocks += self._blocks(trajectory, is_trajectory=True)
        first = self._context.resolve(trajectory) if trajectory else None
        order = [first] if names_paths else [first, *(EVIDENCE_PATHS[kind] for kind in PROMPT_ORDER)]
        references = self._blocks(reference) if reference else []
        # The reference goes first, so that its images are kept if there are too many.
        limited = list(fit_images([*references, *blocks], limits))
        references, blocks = limited[: len(references)], limited[len(references) :]
        for block in limited if names_paths else references:
            if block.needed:
                return Failed("crash", block.heading)
        if references and all(block.left_out for block in references):
            return Failed("crash", f"judge.reference: {references[0].heading}")
        blocks.sort(key=lambda block: order.index(block.source) if block.source in order else len(order))
        for block in references:
            blocks.append(
                replace(block, heading=f"reference solution, not the agent's: {block.heading}", is_work=False)
            )
        if (section := self._manifest.shared_section) and STAND_IN in blocks:
            return ContentWithStandIn(blocks, section, self._context)
        return CallContent(blocks)


def check_references(root: RubricGroup, context: GradingContext) -> None:
    """Raises `InputError` for a missing reference. That is a mistake in the rubric, not the agent's."""
    for judge in root.model_judges:
        named = judge.settings.reference
        if named and not os.path.exists(context.on_disk(path := context.resolve(named))):
            file = os.path.join(context.folder, judge.file)
            raise InputError(f"{file}: judge.reference: there is no {path}; correct the path, or remove the key")
