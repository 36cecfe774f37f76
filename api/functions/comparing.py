"""`compare` and `history`."""

from collections.abc import Sequence
from typing import Any

from hemra.analysis.compare import compare as comparing
from hemra.analysis.compare.request import CompareOptions
from hemra.analysis.history import history as find_history
from hemra.analysis.runs.catalog import Catalog
from hemra.api.compared import Compared
from hemra.report import history_tables

from .arguments import PathLike, as_list, store_at


def compare(
    a: str,
    b: str,
    /,
    *more: str,
    judge: str | None = None,
    criteria: bool = False,
    where: str | Sequence[str] = (),
    by: str | None = None,
    allow_changed_tasks: bool = False,
    fail_if_worse: bool = False,
    margin: float | None = None,
    shared_tasks: bool = False,
    store: PathLike | None = None,
) -> Compared:
    """Says which of two or more cells is better, as `hemra compare` does. Differences are b - a.

    With `fail_if_worse`, the result's `passed` says whether b passes.
    """
    options = CompareOptions(
        judge, criteria, allow_changed_tasks, fail_if_worse, shared_tasks, margin, as_list(where), by
    )
    if more:
        return Compared(comparing.rank(store_at(store), (a, b, *more), options))
    return Compared(comparing.compare(store_at(store), a, b, options))


def history(
    runs: str = "*", /, *, judge: str | None = None, where: str | Sequence[str] = (), store: PathLike | None = None
) -> list[dict[str, Any]]:
    """Returns a flat row for each run of each series, oldest first, as `hemra history` finds them."""
    with Catalog(store_at(store)) as catalog:
        return history_tables.flat_rows(find_history(catalog, runs, judge, as_list(where)))
