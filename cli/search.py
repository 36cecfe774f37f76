"""`hemra search`."""

import re
import time
from itertools import groupby
from typing import TYPE_CHECKING

from hemra.cli.printing.terminal import bold, echo, notify, print_json
from hemra.common import defaults
from hemra.common.find_text import SEARCH_LIMIT
from hemra.common.text import count, terminal_text
from hemra.store.store import Store

from .options import DEFAULT_STORE, JsonOption, StoreOption

if TYPE_CHECKING:
    from hemra.report.transcript.search import Hit

_HITS_IN_A_TRIAL = 5
_PROGRESS_SECONDS = 3


def search(
    text: str,
    /,
    *runs: str,
    where: tuple[str, ...] = (),
    limit: int = SEARCH_LIMIT,
    json: JsonOption = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Find text in transcripts and in judges' reasoning. The first search of a run builds its index.

    Parameters
    ----------
    text
        The exact text to find, ignoring letter case. If it starts with a dash, write: OPTIONS -- TEXT.
    runs
        Runs or cells. By default, every run.
    where
        Search only the trials that satisfy this filter, such as reward=0. Repeatable.
    limit
        Stop after this many matching trials.
    """
    from hemra.analysis.runs.catalog import Catalog
    from hemra.report.transcript import search as searching

    last_told = time.monotonic()

    def progress(run: str, done: int, total: int) -> None:
        nonlocal last_told
        if time.monotonic() - last_told > _PROGRESS_SECONDS:
            last_told = time.monotonic()
            notify(f"Indexing {run}: {done:,} of {count(total, 'trial')}. If you stop, the next search continues.")

    with Catalog(Store(store)) as catalog:
        result = searching.search(catalog, text, searching.SearchOptions(runs, where, limit, progress=progress))
    if json:
        print_json(result)
        return
    for _, hits in groupby(result.hits, key=lambda hit: (hit.run, hit.id)):
        _print_trial(list(hits))
    echo(" ".join(result.notes) + (" Raise --limit to see them." if result.more else ""))
    if not result.trials:
        notify(f"No trial is selected in {store}. Check --store and --where, or start a run with `hemra run JOB_DIR`.")
    if result.hits:
        echo("The links open while `hemra dashboard` is running.")


def _print_trial(hits: "list[Hit]") -> None:
    print(bold(_one_line(hits[0].trial)), terminal_text(_one_line(hits[0].cell)), sep="  ")
    for hit in hits[:_HITS_IN_A_TRIAL]:
        before, after = (terminal_text(_one_line(text)) for text in (hit.before, hit.after))
        print(f"  {terminal_text(_one_line(hit.place))}: {before}{bold(_one_line(hit.match))}{after}")
        echo(f"    http://{defaults.DASHBOARD_ADDRESS}{hit.url.removeprefix('.')}")
    if len(hits) > _HITS_IN_A_TRIAL:
        echo(f"  and {len(hits) - _HITS_IN_A_TRIAL:,} more, which --json lists")
    echo()


def _one_line(text: str) -> str:
    return re.sub(r"\s+", " ", text)
