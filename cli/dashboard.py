"""`hemra dashboard`."""

from ..api.defaults import DASHBOARD_ADDRESS
from ..store.folder import Store
from .options import DEFAULT_STORE, JsonOption, StoreOption
from .output import as_json, note


def dashboard(*, listen: str = DASHBOARD_ADDRESS, json: JsonOption = False, store: StoreOption = DEFAULT_STORE) -> None:
    """Browse runs, comparisons and verdicts. The pages follow a run as it goes.

    Parameters
    ----------
    listen
        HOST:PORT. Anywhere but on loopback, visitors need a token: HEMRA_DASHBOARD_TOKEN, or the one that is printed.
    """
    from ..api.dashboard import serve_dashboard

    def announce(address: str) -> None:
        print(as_json({"url": address}) if json else address, flush=True)
        note(f"Serving the runs in {store}. Ctrl-C stops.")

    serve_dashboard(Store(store), listen, announce)
