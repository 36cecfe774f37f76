"""`hemra demo`."""

from ..store.folder import Store
from .options import DEFAULT_STORE, JsonOption, SandboxOption, StoreOption
from .output import command, print_json, say
from .run import exit_code
from .summaries import print_summaries

_DISCLOSURE = (
    "The trials are made up, and no model was called: the provider is a scripted stand-in on loopback\n"
    "that works each sum out from the evidence. The sandboxes, gateway, log and statistics are the real ones."
)


def demo(*, sandbox: SandboxOption = "auto", json: JsonOption = False, store: StoreOption = DEFAULT_STORE) -> int:
    """Judge two sample runs and compare them. It needs no key."""
    from ..api import comparing
    from ..api.demo import JUDGE, RUNS, run_demo
    from ..api.reporting import write_report
    from ..report.comparison import Question
    from .comparisons import print_comparison
    from .progress import watch

    with watch() as observer:
        result = run_demo(Store(store), sandbox, observer)
    if result.stopped or result.interrupted:
        return exit_code(result)
    a, b = RUNS
    comparison = comparing.compare(Store(store), a, b, Question(JUDGE))
    report = write_report(Store(store), list(RUNS))
    if json:
        print_json({"note": _DISCLOSURE, "run": result, "comparison": comparison, "report": str(report)})
    else:
        say(f"{_DISCLOSURE}\n")
        print_summaries(result.runs)
        say(f"\n$ {command(store, 'compare', a, b, '--judge', JUDGE)}")
        print_comparison(comparison)
        say(f"\nReport: {report}\nNext: {command(store, 'dashboard')}")
    return exit_code(result)
