"""`hemra judge`."""

from cyclopts import App

from ..api import judges
from ..formats.errors import InputError
from ..store.folder import Store
from .options import BAD_INPUT, DEFAULT_STORE, DONE, FAILURES, JsonOption, SandboxOption, StoreOption
from .output import bold, command, count, note, print_json, print_table, say
from .trial_view import print_judgment

app = App(name="judge", help="Write, look at and try out the judges in ./judges.")


@app.command
def add(
    name: str,
    /,
    *,
    reads: str = "instruction,output",
    provider: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    key: str | None = None,
    json: JsonOption = False,
) -> None:
    """Write a judge that works as it is.

    Parameters
    ----------
    name
        The judge's name, and its folder's.
    reads
        What it may see, with commas between: instruction, output, artifacts, trajectory, workspace.
    provider
        openai (also for any compatible server), anthropic or typesafe. By default, the model's.
    model
        Such as openai/gpt-5.5.
    base_url
        The provider's address. By default OPENAI_BASE_URL or ANTHROPIC_BASE_URL, or else the provider's own.
    key
        The name of the variable that holds the key, or "" for a server that needs none.
    """
    declared = reads.replace(",", " ").split()
    judge = judges.add_judge(name, reads=declared, provider=provider, model=model, url=base_url, key=key)
    if json:
        print_json(judges.describe(judge))
    else:
        say(f"Wrote {judge.folder / 'judge.toml'} and {judge.folder / 'rubric.toml'}, which holds the criteria.")
        say(f"Next: {command(DEFAULT_STORE, 'judge', 'check', name)}")


@app.command(name="list")
def list_judges(*, json: JsonOption = False) -> int:
    """List the judges."""
    described, broken = [], {}
    for name in judges.judge_names():
        try:
            described.append(judges.describe(judges.find_judge(name)))
        except InputError as error:
            broken[name] = str(error)
    if json:
        print_json([*described, *({"name": name, "error": error} for name, error in broken.items())])
    elif described:
        rows = (
            [judge.name, ",".join(judge.reads), _models(judge), judge.fingerprint, judge.description]
            for judge in described
        )
        print_table(["Judge", "Reads", "Models", "Fingerprint", "Description"], rows)
    elif not broken:
        note(f"There is no judge in {judges.JUDGES}. Write one with `hemra judge add NAME`.")
    for name, problem in broken.items():
        note(f"{name} is broken: {problem}")
    return BAD_INPUT if broken else DONE


@app.command
def show(name: str, /, *, json: JsonOption = False) -> None:
    """Show what a judge reads, where its key goes, its criteria and its fingerprint."""
    judge = judges.describe(judges.find_judge(name))
    if json:
        print_json(judge)
        return
    print(bold(f"{judge.name}: {judge.description}"))
    facts = [["Fingerprint", f"{judge.fingerprint} (version {judge.version})"]]
    facts += (["Reads", f"{read}, at {path}"] for read, path in zip(judge.reads, judge.evidence, strict=True))
    facts += (["Maps", f"{wanted} to {source}"] for wanted, source in judge.paths.items())
    for route in judge.routes:
        plain = ", unencrypted" if route.url.startswith("http:") else ""
        held = f"{route.key} stays in the gateway, which sends it" if route.key else "none; the gateway sends calls"
        facts.append(["Key", f"{held} only to {route.url}{plain}"])
    facts += [["Models", _models(judge)]] if judge.routes else []
    facts += [["Code", ", ".join(judge.code)]] if judge.code else []
    facts += [["Agents", ", ".join(judge.agents)]] if judge.agents else []
    facts += [["Extras", ", ".join(judge.extras)]] if judge.extras else []
    facts.append(["Sandbox", f"{judge.sandbox}; no network, {judge.memory_mb} MB, {judge.timeout_sec:g} s"])
    facts.append(["Calls", f"{count(judge.calls_per_trial, 'call')} for each trial, at most {judge.max_calls}"])
    print_table(["", ""], facts, "  ")
    if judge.criteria:
        rows = (
            [f"{one.path}/{one.name}", one.type + ", negated" * one.negate, f"{one.weight:g}", one.description]
            for one in judge.criteria
        )
        say()
        print_table(["Criterion", "Type", "Weight", "Description"], rows, "  ")


@app.command
def check(
    name: str, /, *, sandbox: SandboxOption = "auto", json: JsonOption = False, store: StoreOption = DEFAULT_STORE
) -> int:
    """Judge a built-in sample attempt through the real sandbox and gateway."""
    from ..api.check import check_judge
    from ..api.runs import Observer

    result = check_judge(Store(store), name, sandbox, observer=Observer(note))
    if json:
        print_json(result)
    else:
        for step in result.steps:
            say(f"{'ok' if step.ok else 'FAILED':6}  {step.name:8}  {step.detail}")
        if result.judgment and result.judgment.criteria:
            say()
            print_judgment(result.judgment)
    if result.ok:
        note(f"\nNext: {command(store, 'run', 'JOB_DIR', '--judge', name)}")
        return DONE
    note(f"hemra: the check failed at the {result.steps[-1].name} step: {result.steps[-1].detail}")
    return BAD_INPUT if result.bad_input else FAILURES


def _models(judge: judges.JudgeDescription) -> str:
    return ", ".join(f"{route.provider}/{model}" for route in judge.routes for model in route.models)
