"""`hemra daemon`."""

from pathlib import Path

from ..api import defaults
from ..store.folder import Store
from .options import DEFAULT_STORE, ClusterOption, SandboxOption, StoreOption
from .output import note


def daemon(
    run_file: Path | None = None,
    /,
    *,
    watch: tuple[Path, ...] = (),
    judge: tuple[str, ...] = (),
    listen: str = defaults.DAEMON_ADDRESS,
    sandbox: SandboxOption = "auto",
    cluster: ClusterOption = None,
    concurrency: int = defaults.CONCURRENCY,
    drain_sec: float = defaults.DRAIN_SECONDS,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Judge trials as they finish, take submissions over HTTP, and serve the dashboard. It logs JSON lines.

    Parameters
    ----------
    run_file
        A run file, whose `jobs` are watched as one run.
    watch
        A job's folder, or a folder of jobs. Repeatable.
    judge
        A judge in ./judges. Repeatable.
    listen
        HOST:PORT. Every request needs the token: HEMRA_DASHBOARD_TOKEN, or else the one in the store's daemon/token.
    concurrency
        Judgments under way at once, over all runs.
    drain_sec
        How long the judgments under way get to finish after SIGTERM. A second signal ends them at once.
    """
    from ..api.daemon import DaemonOptions, serve_daemon

    options = DaemonOptions(listen, sandbox, concurrency, max(drain_sec, 0), cluster)
    serve_daemon(Store(store), run_file, watch, judge, options, note)
