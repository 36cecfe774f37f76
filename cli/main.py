"""The `hemra` program. A command's module is imported only when that command runs."""

import gc
import importlib
import io
import os
import sys
from typing import cast

from ..formats.errors import HemraError, InputError
from ..report.text import terminal_text
from .exit_codes import BAD_INPUT, DONE, FAILURES, INTERRUPTED

_COMMANDS = {
    "demo": ("demo:demo", "Judge two sample runs and compare them. It needs no key."),
    "judge": ("judge:app", "Write, look at and try out the judges in ./judges."),
    "run": ("run:run", "Read Harbor trials and judge them."),
    "compare": ("compare:compare", "Say which of two or more cells is better, and how surely."),
    "report": ("report:report", "Write runs as one self-contained HTML file."),
    "dashboard": ("dashboard:dashboard", "Browse runs, comparisons and verdicts."),
    "label": ("label:app", "Import and export your own labels for a judge's criteria."),
    "runs": ("runs:app", "List the stored runs and their cells."),
    "show": ("results:show", "Show a run's summary, or one trial."),
    "export": ("results:export", "Print a run with one line for each trial."),
    "calls": ("calls:calls", "Print the call log."),
    "daemon": ("daemon:daemon", "Judge trials as they finish, and take submissions over HTTP."),
    "status": ("status:status", "Say what the daemon is doing, and why any trial waits."),
    "grade": ("grade:grade", "Grade a workspace by a rewardkit rubric, as a task's verifier."),
    "gateway": ("gateway:app", "Serve the gateway alone, and manage its tokens."),
}


def _version() -> str:
    from importlib.metadata import version

    return version("hemra")


def main() -> None:
    # Records hold no cycles, and by default the collector would go over them and every module again and again.
    gc.set_threshold(50_000)
    for stream in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, stream).reconfigure(errors="backslashreplace")
    sys.exit(_run())


def _run() -> int:
    try:
        code = _dispatch()
        sys.stdout.flush()
    except HemraError as error:
        print(terminal_text(f"hemra: {error}"), file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILURES
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    return code or DONE


def _dispatch() -> int | None:
    if sys.argv[1:2] == ["grade"]:  # It runs in every verifier, and cyclopts would double its time.
        return int(importlib.import_module(".grade", __package__).grade(*sys.argv[2:]))
    from cyclopts import App, CycloptsError, Parameter

    app = App(
        name="hemra",
        help="Judge AI-agent trials in no-network sandboxes, and compare set-ups with honest error bars.",
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for order, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"{__package__}.{target}", name=name, help=summary, sort_key=order)
    try:
        return cast(int | None, app(exit_on_error=False))
    except CycloptsError:
        return BAD_INPUT
