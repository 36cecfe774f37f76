"""`hemra run`."""

import gc
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from cyclopts import Group, Parameter

from hemra.api.runner.launch_options import LaunchOptions, agents_from, dataset_from
from hemra.cli.printing.runs import next_command, print_summaries
from hemra.cli.printing.terminal import echo, notify, print_json
from hemra.common.defaults import CONCURRENCY, OUTAGE_WAIT
from hemra.common.errors import HemraError
from hemra.common.text import parse_duration
from hemra.formats.harbor.launched_trial import Network
from hemra.formats.providers.tiers import choose_tier
from hemra.store.store import Store

from .exit_codes import DONE, FAILURES, INTERRUPTED
from .options import DEFAULT_STORE, ClusterOption, JsonOption, SandboxOption, StoreOption

if TYPE_CHECKING:
    from hemra.api.runner.run import RunResult

_TASKS = Parameter(group=Group("Running tasks with Harbor (its own flags go after --)", sort_key=9))


def run(
    *sources: Annotated[Path, Parameter(name="SOURCES")],
    name: str | None = None,
    judge: tuple[str, ...] = (),
    sandbox: SandboxOption = "auto",
    cluster: ClusterOption = None,
    concurrency: int = CONCURRENCY,
    limit: int | None = None,
    task: tuple[str, ...] = (),
    where: tuple[str, ...] = (),
    metadata: Path | None = None,
    tasks: Path | None = None,
    retry_failed: bool = False,
    max_calls: int | None = None,
    max_cost: float | None = None,
    flex: bool = False,
    batch: bool = False,
    until_decided: bool = False,
    margin: float | None = None,
    outage_wait: str = OUTAGE_WAIT,
    dry_run: bool = False,
    prompt: bool = False,
    json: JsonOption = False,
    store: StoreOption = DEFAULT_STORE,
    dataset: Annotated[tuple[str, ...], _TASKS] = (),
    agent: Annotated[tuple[str, ...], _TASKS] = (),
    model: Annotated[tuple[str, ...], _TASKS] = (),
    attempts: Annotated[int | None, _TASKS] = None,
    verifier_network: Annotated[Network | None, _TASKS] = None,
    verifier_env: Annotated[tuple[str, ...], _TASKS] = (),
    no_verifier_check: Annotated[bool, _TASKS] = False,
) -> int:
    """Judge Harbor trials, or run tasks and judge them. If the command stops, repeat it to continue.

    Parameters
    ----------
    sources
        Harbor job folders, a folder of them, transcripts or other tools' logs, or one run file.
    name
        Put all the jobs in one run with this name. By default each job is a run named after its folder.
    judge
        A judge in ./judges. Repeat the option for several.
    concurrency
        How many judgments run at once.
    limit
        Judge only this many trials of each cell: a random sample, from the same tasks in every cell.
    task
        Judge only the tasks whose name fits this pattern, such as 'sql-*'. Repeatable.
    where
        Judge only the trials that satisfy this filter, such as 'reward<1' or difficulty=hard. Repeatable.
    metadata
        A CSV file with a column `task`. Its other columns become metadata, which no judge sees.
    tasks
        The folder of the tasks, from which each task's instruction.md and [metadata] are read.
        By default, the instruction is read from the trajectory.
    retry_failed
        Retry all failed judgments. By default, only those with a transient cause are retried.
    max_calls
        Stop before making more calls than this. Repeat the command to continue.
    max_cost
        Stop before the cost could exceed this many US dollars. Repeat the command to continue.
    flex
        Pay half, on OpenAI's flex tier. Calls are slower, and may have to wait for capacity.
    batch
        Pay half, through OpenAI's or Anthropic's batches. They may take a day. Repeat the command to get the results.
    until_decided
        With two cells, stop once the first judge's score shows which is better. With no judge, the reward decides.
    margin
        With --until-decided, also stop once the difference is shown to be no more than this, such as 0.05.
    outage_wait
        How long to wait if the provider is unavailable, such as 30s or 2h. Then the run stops.
    dry_run
        Say how many calls and tokens are still needed, and their cost, without making any.
    prompt
        A dry run that prints the exact prompts for one trial. Choose its task with --task.
    dataset
        A folder of tasks, or a name in Harbor's registry. Repeatable.
    agent
        One of Harbor's agents. Repeatable.
    model
        The agent's model: one for all agents, or one for each.
    attempts
        Trials for each task and agent.
    verifier_network
        none (the default); gateway, where only model calls pass; or bridge, the whole network.
    verifier_env
        The name of a variable to pass to the verifier. Repeatable.
        With --verifier-network gateway, the verifier gets a placeholder instead of a provider's key.
    no_verifier_check
        Run the tasks even if their verifiers seem to need more network access, variables or calls than they get.
    """
    gc.disable()  # Pause garbage collection during the imports, to start faster. They leave almost no garbage.
    from hemra.api.runner import run as runs
    from hemra.cli.printing.bill import print_bill
    from hemra.cli.printing.dry_run import print_forecasts, print_prompts
    from hemra.cli.printing.progress import show_progress

    gc.freeze()
    gc.enable()
    harbor_flags = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    verifier = {"network": verifier_network, "env": verifier_env or None, "check": False if no_verifier_check else None}
    to_run = LaunchOptions(
        tuple(map(dataset_from, dataset)),
        tuple(agents_from(agent, model)),
        attempts,
        {key: value for key, value in verifier.items() if value is not None},
        tuple(harbor_flags),
    )
    options = runs.RunOptions(
        sandbox, concurrency, tasks, retry_failed, max_calls, max_cost, dry_run, limit, task, prompt, cluster=cluster
    )
    options = options._replace(tier=choose_tier(flex=flex, batch=batch), until_decided=until_decided, margin=margin)
    options = options._replace(where=where, metadata=metadata)
    options = options._replace(outage_wait=parse_duration("--outage-wait", outage_wait))
    with show_progress() as callbacks:
        result = runs.run(
            Store(store),
            sources[: len(sources) - len(harbor_flags)],
            tasks=to_run,
            name=name,
            judges=judge,
            options=options,
            callbacks=callbacks._replace(prepare=lambda: import_module("hemra.report.html_report")),
        )
    report = None
    if any(run.cells for run in result.runs) and not result.interrupted:
        from hemra.report.html_report import write_report  # Import late, because the templates are slow to import.

        try:
            report = str(write_report(Store(store), [run.run for run in result.runs]))
        except HemraError as error:
            notify(f"No report was written; `hemra report` can write one. {error}")
    if json:
        print_json(msgspec.structs.asdict(result) | {"report": report})
    elif result.forecasts is not None and not result.interrupted:
        (print_prompts if prompt else print_forecasts)(result.forecasts)
    elif any(run.cells for run in result.runs):
        print_summaries(result.runs)
        if decision := result.decision:
            echo(f"\n{'Decided' if decision.decided else 'Not decided'}. {decision.conclusion}")
        if result.bill:
            print_bill(result.bill)
        if report:
            echo(f"\nReport: {report}")
        if not result.stopped and not result.interrupted:
            echo(f"Next: {next_command(store, result.runs, result.judges)}")
    return exit_code(result)


def notify_if_stopped(stopped: str | None, interrupted: bool) -> None:
    if stopped or interrupted:
        why = f"Stopped: {stopped}" if stopped else "Interrupted"
        notify(f"{why}.\nFinished work is kept: repeat the command to continue.")


def exit_code(result: "RunResult") -> int:
    notify_if_stopped(result.stopped, result.interrupted)
    if result.interrupted:
        return INTERRUPTED
    return FAILURES if result.stopped or result.has_evaluation_failures else DONE
