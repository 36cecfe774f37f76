"""`search`."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import msgspec

from hemra.analysis.runs.catalog import Catalog
from hemra.report.transcript import search as searching

from .arguments import PathLike, as_list, store_at


def search(
    text: str, /, *runs: str, where: str | Sequence[str] = (), limit: int | None = None, store: PathLike | None = None
) -> list[dict[str, Any]]:
    """Returns a flat row for each step or reasoning that holds the text, as `hemra search` finds them.

    Hits come from at most `limit` trials. It warns if some trials could not be searched.
    """
    options = searching.SearchOptions(runs, as_list(where), sys.maxsize if limit is None else limit)
    with Catalog(store_at(store)) as catalog:
        result = searching.search(catalog, text, options)
    if result.without_transcript or result.unfinished_runs:
        warnings.warn(" ".join(result.notes), stacklevel=2)
    return list(map(msgspec.structs.asdict, result.hits))
