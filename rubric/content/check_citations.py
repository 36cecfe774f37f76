"""Checks a judge's quotes against the evidence that it was shown. It never changes a score."""

from collections.abc import Sequence

from msgspec.structs import replace

from hemra.common.quotes import find_quote
from hemra.common.verdicts import Citation, Vote

from .read_file import ContentBlock


def with_checked_citations(vote: Vote, shown: Sequence[ContentBlock]) -> Vote:
    if not vote.citations:
        return vote
    return replace(vote, citations=tuple(dict.fromkeys(_checked(citation, shown) for citation in vote.citations)))


def _checked(citation: Citation, shown: Sequence[ContentBlock]) -> Citation:
    """Returns the citation, marked as found or not.

    A wrong step or path is corrected if only one place has the quote.
    """
    places = _cited_places(citation, shown)[:1]
    if not places:
        places = _places(citation.quote, shown)
        # Prefer steps if a step was cited, and files otherwise. The task and the last message can appear as both.
        places = [place for place in places if (place.step is None) == (citation.step is None)] or places
    return replace(places[0], inherited=citation.inherited) if len(places) == 1 else replace(citation, found=False)


def is_where_cited(citation: Citation, shown: Sequence[ContentBlock]) -> bool:
    return bool(_cited_places(citation, shown))


def _cited_places(citation: Citation, shown: Sequence[ContentBlock]) -> list[Citation]:
    cited = [block for block in shown if is_cited(citation, block)]
    # Try the exact text first. The looser search must compile a pattern, which is slow.
    exact = [block for block in cited if citation.quote in block.text]
    return _places(citation.quote, exact) or _places(citation.quote, cited)


def is_cited(citation: Citation, block: ContentBlock) -> bool:
    if citation.step is not None:
        return block.step == citation.step
    return f"/{block.path}".endswith(f"/{(citation.path or '').removeprefix('./')}")


def _places(quote: str, blocks: Sequence[ContentBlock]) -> list[Citation]:
    """Returns a citation of each step or file that holds the quote."""
    holders = (block for block in blocks if find_quote(quote, block.text) or find_quote(quote, block.heading))
    places = dict.fromkeys((block.step, block.path if block.step is None else None) for block in holders)
    return [Citation(step=step, path=path, quote=quote, found=True) for step, path in places]
