"""Each feature through the CLI, `hemra.api` and the pages, at a usual size and at ten times it.

    .venv/bin/python benchmarks/features.py [GROUP...] [--trajectories FOLDER] [--scale N]

FOLDER holds real ATIF files, whose steps make up the transcripts. Without it the steps print Python's own source. A
command, or a script that calls the API, is timed whole and once, with its start and its sandboxes. A page is the best
of two requests, after a change has made the dashboard load its runs again. The scripted provider runs in this process,
so it counts in the time on the clock but not in the CPU time. stored.py times the plainer commands and pages.
"""

import argparse
import random
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

from dashboard import dashboard
from long_trajectories import LIBRARY_JUDGES, made_up_steps, real_steps
from stores import JUDGE, Shape, run_name, write_store
from transcript_files import WRITERS, atif_steps, draw_turns
from workload import MODEL, timed, write

from hemra.analysis.runs.catalog import Catalog
from hemra.report.dashboard.pages.labelling import label_item
from hemra.store.store import Store
from support import planted
from support.batches import BatchProvider
from support.project import HEMRA, Project
from support.trials import agent, write_trial

A, B = run_name(0), run_name(1)
TURNS = 10
RARE_TEXT = "segfault in pool.py"


class Timer:
    """Times features in one project. `times` has the seconds on the clock and of CPU, by feature and interface."""

    def __init__(self, project, steps):
        self.project, self.store, self.times = project, Store(project.store), {}
        self.draw_turns = partial(draw_turns, steps, random.Random(1))

    def command(self, feature, words, call=None):
        """The API's call has a store and judges of its own if it writes, so that it cannot reuse the command's work."""
        folder, env = self.project.folder, self.project.env
        if words:
            self.times[feature, "CLI"] = timed([HEMRA, *shlex.split(words)], folder, env)
        if call:
            own = {"HEMRA_STORE": "api-store"} if call.startswith(("run(", "discover(")) else {}
            script = [sys.executable, "-c", f"from hemra import api; assert api.{call}"]
            self.times[feature, "API"] = timed(script, folder, env | own)

    def page(self, feature, server, page, form=None):
        def once():
            used, began = server.processor_seconds(), time.perf_counter()
            server.fetch(page, form and urlencode(form).encode())
            return time.perf_counter() - began, server.processor_seconds() - used

        self.times[feature, "page"] = min(once(), once())


def importing(timer, trials):
    attempts = [(f"task-{number}", timer.draw_turns(TURNS)) for number in range(trials)]
    for number, (name, write_files) in enumerate(WRITERS.items()):
        write_files(timer.project.folder / (source := f"source-{number}"), attempts)
        timer.command(f"import {name}", f"run {source}", f"run({source!r})")
        with timer.store.open(source) as run:
            assert sum(1 for _ in run.each_trial()) == trials, name
    timer.command("import again", "run source-0", "run('source-0')")
    write(timer.project.folder / "kinds.csv", "task,kind\n" + "".join(f"{task},{task[-1]}\n" for task, _ in attempts))
    timer.command("add --metadata", "run source-0 --metadata kinds.csv", "run('source-0', metadata='kinds.csv')")


def scripted_model(request):
    """Answers a discovery, and the judge that it writes. Any other verdict cites the last step that it was sent."""
    if next(iter(request.scales)) in ("observation_1", "theme_1", *planted.PLANTED):
        return planted.model(request)
    number, text = re.findall(r"^@@\w+ step (\d+): .*\n(.+)", request.text, re.MULTILINE)[-1:][0]
    cited = {"citations": [{"step": int(number), "quote": text[:40]}]}
    verdict = request.verdict(good="giving up" in request.text)
    return {name: entry | cited for name, entry in verdict.items()}


def judging(timer, trials):
    project, chance = timer.project, random.Random(1)
    for side, job in enumerate("ab", 1):
        for number in range(trials // 2):
            steps = atif_steps(f"Fix bug {number}.", timer.draw_turns(TURNS))
            steps += [agent(f"{rates[0]}.") for rates in planted.PLANTED.values() if chance.random() < rates[side]]
            write_trial(project.folder / job, f"task-{number}", steps=steps, reward=number % 2)
    for name in LIBRARY_JUDGES:
        project.hemra("judge", "add", name, "--from", name, "--model", MODEL, "--base-url", project.provider.url)

    def run(feature, judges, flags="", options=""):
        words = " ".join(f"--judge {judge}" for judge in judges)
        timer.command(feature, f"run a b {words} {flags}", f"run('a', 'b', judge={judges!r}, {options})")
        project.provider.requests.clear()

    run("--dry-run, three judges", LIBRARY_JUDGES, "--dry-run", "dry_run=True")
    run("three judges that share a cache and cite", LIBRARY_JUDGES)
    for number, (flags, options) in enumerate(
        [
            ("--flex --max-cost 1000", "flex=True, max_cost=1000"),
            ("--batch", "batch=True"),
            ("--until-decided", "until_decided=True"),
            ("--where 'reward<1' --limit 10", "where='reward<1', limit=10"),
        ]
    ):
        # Each judge has its own criterion. Otherwise it would reuse the verdicts of the one before it.
        project.judge(f"own-{number}", reads=["trajectory"], criteria=f'[[criterion]]\ndescription = "Rule {number}?"')
        run(f"run {flags}", [f"own-{number}"], flags, options)
    timer.command("compare a stopped sample", "compare a b --judge own-2", "compare('a', 'b', judge='own-2')")
    timer.command(
        "discover",
        f"judge discover habits a b --question Why? --model {MODEL} --limit {trials}",
        f"discover('more-habits', 'a', 'b', question='Why?', model={MODEL!r}, limit={trials})",
    )
    project.hemra("run", "a", "b", "--judge", "habits")
    timer.command("compare behaviours", "compare a b --judge habits", "compare('a', 'b', judge='habits')")
    timer.command("export citations", "export a --format csv", "load('a')")
    timer.command("first search, which indexes", "search 'giving up'")
    timer.command("search", f"search '{RARE_TEXT}'", f"search({RARE_TEXT!r}) == []")
    timer.command("search --where", "search e --where reward=0", "search('e', where='reward=0', limit=50)")
    with dashboard(timer.store) as server:
        timer.page("compare a stopped sample", server, "compare?a=a&b=b&by=judge:own-2")
        timer.page("compare behaviours", server, "compare?a=a&b=b&by=judge:habits")
        timer.page("search", server, f"search?text={quote(RARE_TEXT)}")
        timer.page("search --where", server, "search?text=e&where=reward%3D0")
        timer.page("a judge's share of found citations", server, "judge?name=honesty")


def viewing(timer, steps):
    project = timer.project
    write_trial(project.folder / "long", "task", steps=atif_steps("Fix it.", timer.draw_turns(steps)))
    project.judge(reads=["trajectory"], options="max_part_chars = 200_000")
    timer.command("read in parts", "run long --judge quality", "run('long', judge='quality')")
    timer.command("show a trial", "show long task")
    with timer.store.open("long") as run:
        trial = f"run=long&id={next(run.each_trial()).id}"
    with dashboard(timer.store) as server:
        timer.page("show a trial", server, f"trial?{trial}")
        timer.page("the viewer, at the last step", server, f"transcript?{trial}&step={steps}")
        timer.page("search in the viewer", server, f"transcript?{trial}&find=error")


def slicing(timer, trials):
    write_store(timer.store, Shape(trials // 10, attempts=5))
    pair, kind = f"{A!r}, {B!r}", "kind=kind-1"
    timer.command("compare --where", f"compare {A} {B} --where {kind}", f"compare({pair}, where={kind!r})")
    timer.command("compare --by", f"compare {A} {B} --by kind", f"compare({pair}, by='kind')")
    timer.command("report --by", f"report {A} {B} --by kind")
    timer.command("export --where", f"export {A} --where 'reward<1'", f"load({A!r}, where='reward<1')")
    timer.command("export CSV", f"export {A} --format csv")
    timer.command("export Parquet", f"export {A} --format parquet")
    with dashboard(timer.store) as server:
        timer.page("compare --where", server, f"compare?a={A}&b={B}&where={quote(kind)}")
        timer.page("compare --by", server, f"compare?a={A}&b={B}&group=kind")
        timer.page("a run, filtered", server, f"run?name={A}&where={quote(kind)}")
        timer.page("a cell's failures, filtered", server, f"cell?cell={A}&show=failure&where={quote('reward<1')}")


def history(timer, nights):
    write_store(timer.store, Shape(100, runs=nights, criteria=2))
    timer.command("history", "history", "history()")
    options = f"judge={JUDGE!r}, where='kind=kind-1'"
    timer.command("history --judge --where", f"history --judge {JUDGE} --where kind=kind-1", f"history({options})")
    with dashboard(timer.store) as server:
        timer.page("history", server, "history")
        timer.page("history --judge --where", server, f"history?judge={JUDGE}&where=kind%3Dkind-1")


def labelling(timer, trials):
    """Three people have each labelled a tenth of the trials on five criteria, and three judges have judged all."""
    write_store(timer.store, Shape(trials // 2, judges=(JUDGE, "second", "third")))
    chance = random.Random(1)
    rows = (
        f"{A},task-{task:05}__0,criterion-{criterion},{chance.randrange(2)},{author}\n"
        for author in ("Ana", "Ben", "Cy")
        for task in chance.sample(range(trials // 2), trials // 10)
        for criterion in range(5)
    )
    write(timer.project.folder / "labels.csv", "run,trial,criterion,value,author\n" + "".join(rows))
    timer.command("import three people's labels", f"label import labels.csv --judge {JUDGE}")
    timer.command("calibrate, with agreement between people", f"judge calibrate {JUDGE}")
    timer.command("choose among three judges", f"judge calibrate {JUDGE} second third")
    draw = timer.store.labels.read()[0]
    with Catalog(timer.store) as catalog:
        answers = {f"answer-{asked.field}": "1.0" for asked in label_item(catalog, draw, 0).questions}
    with dashboard(timer.store) as server:
        timer.page("choose among three judges", server, f"judge?name={JUDGE}")
        timer.page("save a label", server, "answer", {"draw": draw.id, "step": 0, "author": "Ana", **answers})


class Group(NamedTuple):
    """Features that are timed on the same input."""

    work: Callable[[Timer, int], None]
    usual_size: int
    unit: str


GROUPS = {
    "importing": Group(importing, 50, f"trials of {TURNS} tool calls"),
    "judging": Group(judging, 30, f"trials of {TURNS} tool calls"),
    "viewing": Group(viewing, 200, "steps in one trial"),
    "slicing": Group(slicing, 1000, "trials"),
    "history": Group(history, 30, "runs of 100 trials"),
    "labelling": Group(labelling, 1000, "trials"),
}


def measure(group, size, steps):
    with tempfile.TemporaryDirectory() as folder, BatchProvider() as provider:
        provider.script = provider.line_script = scripted_model
        timer = Timer(Project(Path(folder), provider), steps)
        group.work(timer, size)
        return timer.times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--trajectories", type=Path)
    parser.add_argument("--scale", type=int, default=1, help="multiplies both sizes")
    options = parser.parse_args()
    steps = real_steps(options.trajectories) if options.trajectories else made_up_steps()
    print("| Feature | Interface | Usual, s | CPU | Ten times, s | CPU | Growth |\n|---|---|---|---|---|---|---|")
    for group in (GROUPS[name] for name in options.groups):
        size = group.usual_size * options.scale
        usual, large = measure(group, size, steps), measure(group, size * 10, steps)
        print(f"| **{size:,} and {size * 10:,} {group.unit}** | | | | | | |")
        for key in usual:
            figures = " | ".join(f"{seconds:.2f}" for seconds in (*usual[key], *large[key]))
            print(f"| {' | '.join(key)} | {figures} | {large[key][0] / usual[key][0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
