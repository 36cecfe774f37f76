"""`hemra judge calibrate`, and `hemra compare --calibrated`."""

import textwrap
from pathlib import Path

from ..api import labels
from ..report.rendering import url
from ..report.trust_layout import calibration_state, calibration_tables, correction_table
from ..store.folder import Store
from .exit_codes import DONE, FAILURES
from .options import DEFAULT_STORE, JsonOption, StoreOption
from .output import bold, command, note, number, print_json, print_table, say


def calibrate(name: str, /, *, json: JsonOption = False, store: StoreOption = DEFAULT_STORE) -> None:
    """Measure a judge against your labels, against itself, and against the length of answers.

    Parameters
    ----------
    name
        A judge that has judged a stored run.
    """
    result = labels.calibrate(Store(store), name)
    if json:
        print_json(result)
        return
    say(f"HEMRA judge {name}, fingerprint {result.fingerprint}\n")
    for table in calibration_tables(result):
        print(bold(table.title))
        print_table(table.header, table.rows)
        say()
    if result.disagreements:
        print(bold("The worst disagreements"))
        for one in result.disagreements:
            say(f"{one.run} {one.trial}, {one.criterion}: labelled {number(one.label)}, judged {number(one.value)}")
            say(textwrap.indent(one.reasoning, "    "))
        say()
    print(bold(calibration_state(result)))
    if not result.labelled:
        say(f"Label trials in `{command(store, 'dashboard')}`, or bring labels with `hemra label import`.")


def compare_calibrated(store: Path, a: str, b: str, judge: str, allow_changed_tasks: bool, json: bool) -> int:
    result = labels.compare_calibrated(Store(store), a, b, judge, allow_changed_tasks)
    if json:
        print_json(result)
    else:
        say(f"A: {result.a}\nB: {result.b}\n")
        if result.rows:
            table = correction_table(result)
            print(bold(table.title))
            print_table(table.header, table.rows)
            say()
        print(bold(result.conclusion))
    if result.rows:
        return DONE
    page = url("compare", a=result.a, b=result.b, by=f"judge:{judge}", changed="true" if allow_changed_tasks else None)
    note(f"To label, run `{command(store, 'dashboard')}` and open {page[1:]}")
    note("Imported labels do not count here, and nor do those made before the judge was last edited.")
    return FAILURES
