"""Every command and page that reads a store, at two sizes that are ten times apart.

    .venv/bin/python benchmarks/stored.py [SHAPE...]

Commands are timed whole, with their peak memory. Pages are timed in a running dashboard, after a change to two runs has
made it load them again. A figure is the best of two tries, or one try that took over two seconds. Each shape takes
under two minutes.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from dashboard import dashboard
from stores import JUDGE, Shape, run_name, write_store

from hemra.analysis.runs.measure_names import measure_id
from hemra.store.store import Store
from support.project import HEMRA

A, B = run_name(0), run_name(1)

SHAPES = {
    "trials": ("10,000 and 100,000 trials", Shape(1000, attempts=5), Shape(10_000, attempts=5)),
    "tasks": ("the same with one attempt at each task", Shape(5000), Shape(50_000)),
    "per-task": (
        "a rubric for each task: 1,000 and 10,000 criteria, in 600 and 6,000 trials",
        *(Shape(tasks, attempts=3, criteria=10, is_per_task=True) for tasks in (100, 1000)),
    ),
    "criteria": ("20 and 200 criteria, in 2,000 trials", *(Shape(1000, criteria=count) for count in (20, 200))),
    "runs": ("5 and 50 runs, of 500 trials each", *(Shape(500, runs=runs) for runs in (5, 50))),
    "ranking": ("40 and 400 runs, of 100 trials each", *(Shape(50, attempts=2, runs=runs) for runs in (40, 400))),
    "evidence": (
        "trials with a trajectory of 0.5 and 5 MB, and 2,000 and 20,000 files",
        *(Shape(10, trajectory_bytes=500_000 * times, files=2000 * times) for times in (1, 10)),
    ),
}


def commands(store, shape):
    labels, pair, by_judge = write_labels(store, shape), ["compare", A, B], ["--judge", JUDGE]
    everyone = [run_name(number) for number in range(shape.runs)]
    words = {
        "runs": ["runs"],
        "show RUN": ["show", A],
        "show RUN TRIAL": ["show", A, "task-00000__0"],
        "export": ["export", A],
        "export --format csv": ["export", A, "--format", "csv"],
        "compare": pair,
        "compare --by": [*pair, "--by", "kind"],
        "compare --criteria": [*pair, "--criteria"],
        "compare --judge": [*pair, *by_judge],
        "compare --judge --json": [*pair, *by_judge, "--json"],
        "compare --calibrated": [*pair, *by_judge, "--calibrated"],
        "compare ALL": ["compare", *everyone],
        "compare ALL --judge": ["compare", *everyone, *by_judge],
        "report ALL": ["report", *everyone],
        "label import (a tenth)": ["label", "import", labels, *by_judge],
        "label export": ["label", "export", *by_judge],
        "judge calibrate": ["judge", "calibrate", JUDGE],
    }
    if shape.runs == 2:
        del words["compare ALL"], words["compare ALL --judge"]
    if shape.tasks < 30:
        del words["compare --calibrated"]
    calls = {"api.load": f"load({A!r})", "api.compare": f"compare({A!r}, {B!r}, judge={JUDGE!r}).rows"}
    return {f"hemra {name}": [HEMRA, *own] for name, own in words.items()} | {
        f"hemra.{name}": [sys.executable, "-c", f"from hemra import api; assert api.{call}"]
        for name, call in calls.items()
    }


def write_labels(store, shape):
    path = store.root.parent / "labels.csv"
    rows = [(A, f"task-{task:05}__0", "criterion-0", task % 2) for task in range(shape.tasks)]
    with path.open("w") as file:
        csv.writer(file).writerows([("run", "trial", "criterion", "value"), *rows[: shape.tasks * shape.attempts // 5]])
    return path


def pages(store):
    with store.open(A) as a, store.open(B) as b:
        one, other = (run.trials_called(["task-00000__0"])[0].id for run in (a, b))
        criterion = measure_id(next(one for one in a.measures().values() if one.kind == "criterion"))
    draw = store.labels.read()[0].id
    evidence = f"evidence?run={A}&id={one}&judge={JUDGE}"
    return {
        "runs": "",
        "run": f"run?name={A}",
        "cell": f"cell?cell={A}",
        "cell, searched and sorted": f"cell?cell={B}&on={criterion}:{JUDGE}&sort=lowest&search=7&page=20",
        "compare": f"compare?a={A}&b={B}",
        "compare criteria": f"compare?a={A}&b={B}&by=criteria",
        "compare judge": f"compare?a={A}&b={B}&by=judge:{JUDGE}",
        "two trials": f"trial?run={A}&id={one}&beside_run={B}&beside={other}",
        "evidence list": evidence,
        "trajectory, or output": f"{evidence}&item={int(bool(list(store.root.parent.glob('trial/artifacts/app'))))}",
        "judge": f"judge?name={JUDGE}",
        "label": f"label?draw={draw}&step=0",
    }


def best(work):
    """The seconds, and what the work returns."""

    def once():
        began = time.perf_counter()
        result = work()
        return time.perf_counter() - began, result

    first = once()
    return first if first[0] > 2 else min(first, once())


def time_commands(store, shape):
    def peak_of(command):
        env = os.environ | {"HEMRA_STORE": str(store.root)}
        return f"{peak_megabytes(command, env):4.0f} MB"

    return {name: best(partial(peak_of, command)) for name, command in commands(store, shape).items()}


def peak_megabytes(command, env):
    """Through a small parent: a child's peak starts at the size of the process that forked it."""
    script = "import resource, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True)"
    script += "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-S", "-c", script, *command], env=env)) / 1024


def time_pages(store):
    with dashboard(store) as server:
        return {f"page: {name}": best(partial(server.fetch, page)) for name, page in pages(store).items()}


def measure(shape):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "store")
        write_store(store, shape)
        return time_commands(store, shape) | time_pages(store)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=f"any of {', '.join(SHAPES)}; all by default")
    for name in parser.parse_args().shapes:
        title, *sizes = SHAPES[name]
        small, large = map(measure, sizes)
        print(f"{name}: {title}\n{'':34}  small   large  ratio")
        for line, (seconds, peak) in large.items():
            before, small_peak = small[line]
            print(f"{line:34} {before:6.3f}  {seconds:6.3f}  {seconds / before:5.1f}  {small_peak}  {peak}")
        print("Targets at 100,000 trials: compare 2 s, a page 0.5 s.\n", flush=True)


if __name__ == "__main__":
    main()
