"""`hemra report`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ..store.folder import Store
from .options import DEFAULT_STORE, JsonOption, StoreOption
from .output import print_json, say


def report(
    run: str,
    /,
    *more: Annotated[str, Parameter(name="RUN...")],
    output: Path | None = None,
    json: JsonOption = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write runs as one self-contained HTML file, and print where it is.

    Parameters
    ----------
    run
        The run's name.
    more
        More runs. Cells of one dataset are compared, with the first as the baseline.
    output
        The file to write. By default it goes in the store's reports folder.
    """
    from ..api.reporting import write_report

    path = write_report(Store(store), (run, *more), output)
    print_json({"report": str(path)}) if json else say(str(path))
