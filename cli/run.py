"""`hemra run`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ..api import runs
from ..store.folder import Store
from .options import DEFAULT_STORE, DONE, FAILURES, INTERRUPTED, JsonOption, SandboxOption, StoreOption
from .output import note, print_json, say
from .progress import watch
from .summaries import next_command, print_summaries


def run(
    *sources: Annotated[Path, Parameter(name="JOB_DIR | RUN.toml")],
    name: str | None = None,
    judge: tuple[str, ...] = (),
    sandbox: SandboxOption = "auto",
    concurrency: int = runs.DEFAULTS.concurrency,
    tasks: Path | None = None,
    retry_failed: bool = False,
    json: JsonOption = False,
    store: StoreOption = DEFAULT_STORE,
) -> int:
    """Read Harbor trials and judge them. Repeating the command carries on where it stopped.

    Parameters
    ----------
    sources
        Harbor job folders, a folder of them, or one run file.
    name
        The run's name, which makes all the jobs one run. By default each job is a run named after its folder.
    judge
        A judge in ./judges. Repeat the option for several.
    concurrency
        Judgments under way at once.
    tasks
        The folder of the tasks, for their instruction.md. By default the task is read from the trajectory.
    retry_failed
        Also try again the judgments whose cause of failure is likely to last.
    """
    options = runs.RunOptions(sandbox, concurrency, tasks, retry_failed)
    with watch() as observer:
        result = runs.run(Store(store), sources, name=name, judges=judge, options=options, observer=observer)
    if json:
        print_json(result)
    elif any(run.cells for run in result.runs):
        print_summaries(result.runs)
        if not result.stopped and not result.interrupted:
            say(f"\nNext: {next_command(store, result.runs, result.judges)}")
    return exit_code(result)


def exit_code(result: runs.RunResult) -> int:
    if result.stopped or result.interrupted:
        why = f"Stopped: {result.stopped}" if result.stopped else "Interrupted"
        note(f"{why}.\nFinished work is kept: repeat the command to carry on.")
    if result.interrupted:
        return INTERRUPTED
    return FAILURES if result.stopped or result.has_evaluation_failures else DONE
