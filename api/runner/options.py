"""The options, the callbacks and the result of a run."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from hemra.actors.launch.checks import OnPlanned
from hemra.actors.messages import Progress
from hemra.actors.scheduler import SchedulerOptions
from hemra.analysis.runs.summary import RunSummary
from hemra.common.channels import Outbox
from hemra.common.defaults import CONCURRENCY, OUTAGE_WAIT_SECONDS
from hemra.formats.providers.tiers import Tier
from hemra.gateway.budget.bill import Bill
from hemra.gateway.sessions.messages import Session
from hemra.sandbox.select import Choice
from hemra.store.journal import Journal

from .dry_run import DryRunEstimate


class RunOptions(NamedTuple):
    """How to judge a run. Most fields are options of `hemra run`."""

    sandbox: Choice = "auto"
    concurrency: int = CONCURRENCY
    tasks: Path | None = None
    retry_failed: bool = False
    max_calls: int | None = None
    max_cost: float | None = None
    dry_run: bool = False
    limit: int | None = None
    """Judge at most this many trials of each cell."""
    task_globs: Sequence[str] = ()
    show_prompt: bool = False
    """Do a dry run of one trial, even if it is judged already, and keep its requests."""
    names_unused_material: bool = True
    cluster: str | None = None
    """The address of the Ray cluster on which sandboxes start."""
    tier: Tier = "standard"
    """The provider's price tier for the judges' calls: `--flex`, `--batch` or neither."""
    until_decided: bool = False
    """Stop as soon as the two cells' comparison is decided. The first judge decides, or the reward if there is none."""
    margin: float | None = None
    """With `until_decided`, also stop once the difference is shown to be no larger than this margin."""
    where: Sequence[str] = ()
    metadata: Path | None = None
    outage_wait: float = OUTAGE_WAIT_SECONDS
    """How many seconds to wait for a provider's outage to end."""

    @property
    def picks_trials(self) -> bool:
        """Whether the user picks the trials, so that they are not a random sample."""
        return bool(self.task_globs or self.where)

    @property
    def has_cap(self) -> bool:
        return self.max_calls is not None or self.max_cost is not None

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run or self.show_prompt

    @property
    def scheduler_options(self) -> SchedulerOptions:
        return SchedulerOptions(self.concurrency, self.retry_failed, self.tasks, ignore_earlier=self.show_prompt)


class RunCallbacks(NamedTuple):
    """How a run reports to its caller. The run waits for each callback, so they should be quick."""

    notify: Callable[[str], None] = lambda text: None
    progress: Callable[[Progress], None] = lambda progress: None
    is_interrupted: Callable[[], bool] | None = None
    """Returns true to stop the run. It is needed outside the main thread, where a run gets no signals."""
    waiting: Callable[[str, str | None], None] = lambda address, text: None
    """Called with a provider's address and a text that describes the wait. The text is None when the wait ends."""
    prepare: Callable[[], object] = lambda: None
    """Work for later, such as an import. A thread does it while the run waits for its sandboxes to start."""

    def stop_if_interrupted(self) -> None:
        """Stops the run if it was interrupted.

        Long steps call this before the actors start, so that they can be interrupted too.
        """
        if self.is_interrupted and self.is_interrupted():
            raise KeyboardInterrupt


Source = Callable[[Outbox[str], OnPlanned, Outbox[Session], Journal, Outbox[Progress]], Awaitable[str | None]]
"""Runs tasks, and sends each trial's folder when it ends. If it stops early, it returns the reason."""

DEFAULTS = RunOptions()
SILENT = RunCallbacks()


class Decision(Struct):
    """The state of the comparison of cell B with cell A when `--until-decided` ended."""

    a: str
    b: str
    judge: str | None
    """None if the tasks' reward decides."""
    decided: bool
    drawn: int | None
    """The size of the random sample, in trials per cell. None if all were needed, or there is no sample yet."""
    verdict: str | None
    conclusion: str


class RunResult(Struct):
    """What a run did, and why it stopped if it stopped early."""

    runs: list[RunSummary]
    judges: list[str]
    sandboxes: dict[str, str]
    stopped: str | None
    """Why the provider, a cap or Harbor stopped the run."""
    interrupted: bool
    forecasts: dict[str, DryRunEstimate] | None = None
    """The estimates of a dry run, which has no `runs`."""
    left_out: list[str] = []
    """A message for each line or file of transcripts that could not be used."""
    decision: Decision | None = None
    """None without `--until-decided`."""
    bill: Bill | None = None
    """What this command's calls cost and saved. None in a dry run."""

    @property
    def has_evaluation_failures(self) -> bool:
        if self.left_out:
            return True
        cells = [cell for run in self.runs for cell in run.cells]
        judged = (judge for cell in cells for name, judge in cell.judges.items() if name in self.judges)
        is_all_errored = bool(cells) and all(cell.errored == cell.trials for cell in cells)
        return is_all_errored or any(cell.evaluation_failures for cell in cells) or any(one.failed for one in judged)
