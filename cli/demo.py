"""`hemra demo`."""

from ..api.demo import run_demo
from ..store.folder import Store
from .options import DEFAULT_STORE, JsonOption, SandboxOption, StoreOption
from .output import print_json, say
from .progress import watch
from .run import exit_code
from .summaries import print_summaries

_DISCLOSURE = (
    "The trials are made up, and no model was called: the provider is a scripted stand-in on loopback\n"
    "that works each sum out from the evidence. The sandboxes, gateway, log and statistics are the real ones."
)


def demo(*, sandbox: SandboxOption = "auto", json: JsonOption = False, store: StoreOption = DEFAULT_STORE) -> int:
    """Judge two sample runs and compare them. It needs no key."""
    with watch() as observer:
        result = run_demo(Store(store), sandbox, observer)
    if json:
        print_json({"note": _DISCLOSURE, "run": result})
    else:
        say(f"{_DISCLOSURE}\n")
        print_summaries(result.runs)
    return exit_code(result)
