"""`hemra calls`."""

from ..api import results
from ..store.folder import Store
from ..store.records import UNCOUNTED
from .options import DEFAULT_STORE, JsonOption, StoreOption
from .output import count, money, print_json, say
from .trial_view import print_calls


def calls(
    run: str | None = None, /, *, bodies: bool = False, json: JsonOption = False, store: StoreOption = DEFAULT_STORE
) -> None:
    """Print the call log, refusals included.

    Parameters
    ----------
    run
        Only this run's calls.
    bodies
        Also print each call's exact request and reply.
    """
    made = list(results.calls(Store(store), run, bodies=bodies))
    if json:
        print_json(made)
        return
    if made:
        print_calls(made)
    costs = [call.cost for call in made if call.outcome not in UNCOUNTED]
    others = f"; {len(made) - len(costs):,} more were refused or turned away" if len(costs) < len(made) else ""
    say(f"{count(len(costs), 'call')}, {money(sum(filter(None, costs)), costs.count(None))}{others}.")
