"""The list of commands, and their parser.

A command's module is imported only when that command runs. Slow imports (NumPy, the event loop, the web server)
are inside the command's function, so that help and usage errors are quick.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cyclopts import App

COMMANDS = {
    "demo": ("demo:demo", "Judge two sample runs and compare them. It needs no key."),
    "judge": ("judge.commands:app", "Write, look at and try out the judges in ./judges."),
    "run": ("run:run", "Judge Harbor jobs or transcripts, or run tasks and judge them."),
    "compare": ("compare:compare", "Say which of two or more cells is better, with error bars."),
    "history": ("history:history", "Show a score over nightly runs, and mark the changes that are not noise."),
    "report": ("report:report", "Write runs as one self-contained HTML file."),
    "dashboard": ("report:dashboard", "Browse runs, comparisons and verdicts."),
    "label": ("label:app", "Import and export your own labels for a judge's criteria."),
    "runs": ("runs:app", "List the stored runs and their cells."),
    "show": ("show:show", "Show a run's summary, or one trial."),
    "search": ("search:search", "Find text in transcripts and in judges' reasoning."),
    "export": ("show:export", "Print a run with one line for each trial."),
    "calls": ("calls:calls", "Print the call log."),
    "daemon": ("daemon:daemon", "Judge trials as they finish, and take submissions over HTTP."),
    "status": ("daemon:status", "Say what the daemon is doing, and why any trial waits."),
    "grade": ("grade:grade", "Grade a workspace by a rewardkit rubric, as a task's verifier."),
    "gateway": ("gateway:app", "Serve the gateway alone, and manage its tokens."),
    "completion": ("completion:completion", "Set up tab completion for bash, zsh or fish."),
}

_ABOUT = "Judge AI-agent trials in no-network sandboxes, and compare set-ups with\nhonest error bars."


def overview() -> str:
    """Returns the text of `hemra --help`. It does not use cyclopts, because importing cyclopts is slow."""
    lines = (f"  {name:12}{summary}" for name, (_, summary) in COMMANDS.items())
    more = "`hemra COMMAND --help` gives a command's options, and `hemra --version` the release."
    return "\n".join(["Usage: hemra COMMAND [OPTIONS]", "", _ABOUT, "", "Commands:", *lines, "", more])


def release() -> str:
    from importlib.metadata import version

    return version("hemra")


def _shown_default(value: object) -> str | None:
    """Returns the default value to show in help, or None for a flag that is off or a list that is empty."""
    return None if value is None or value is False or value == () else str(value)


def parser() -> "App":
    from cyclopts import App, Parameter

    app = App(
        name="hemra",
        version=release,
        default_parameter=Parameter(negative=(), show_default=_shown_default),
        result_action="return_value",
        help_format="plaintext",
    )
    for name, (target, summary) in COMMANDS.items():
        app.command(f"{__package__}.{target}", name=name, help=summary)
    return app
