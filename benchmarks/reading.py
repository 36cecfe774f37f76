"""Reading a large job beside Harbor's own result model, and answering questions about a large store.

    .venv/bin/python benchmarks/reading.py [reading] [stored]

Every figure is the median of a few tries, with the files in the disk's cache.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from recorded import JUDGE, write_harbor_trial, write_stored_run

from hemra.store.folder import Store
from support.peers import HARBOR, OFFLINE, peer_environment
from support.project import HEMRA

TRIES = 3

READ_WITH_HEMRA = """
import math, pathlib, sys, time
import anyio, trio
from hemra.actors.verifier_reader import verifier_reader
from hemra.formats.secrets import Redactor
from hemra.formats.trial_folder import TrialFolder

async def read():
    began = time.perf_counter()
    outbox, inbox = anyio.create_memory_object_stream(math.inf)
    for folder in pathlib.Path(sys.argv[1]).iterdir():
        await verifier_reader(TrialFolder(str(folder), Redactor()), None, outbox.clone())
    trials = [inbox.receive_nowait()[0] for _ in range(inbox.statistics().current_buffer_used)]
    print(sum(len(trial.dataset_criteria) == 5 for trial in trials), time.perf_counter() - began)

trio.run(read)
"""

LOAD_WITH_HARBOR = """
import json, pathlib, sys, time
from harbor.models.trial.result import TrialResult

began = time.perf_counter()
trials = [
    (
        TrialResult.model_validate_json((folder / "result.json").read_text()),
        json.loads((folder / "verifier/reward-details.json").read_text()),
    )
    for folder in pathlib.Path(sys.argv[1]).iterdir()
]
print(len(trials), time.perf_counter() - began)
"""


def timed(*command):
    began = time.perf_counter()
    done = subprocess.run(command, env=os.environ | OFFLINE, check=True, capture_output=True, text=True)
    return time.perf_counter() - began, done.stdout


def reading(folder, trials):
    """Like for like first: both make typed trials of the files, after their imports. Then whole processes,
    where `hemra run` also syncs a log, builds its index and writes the report, and the peer keeps nothing."""
    python = peer_environment(HARBOR) / "python"
    job, store, chance = folder / "job", folder / "store", random.Random(0)
    for number in range(trials):
        write_harbor_trial(job, number, chance)
    os.sync()

    def load(program, script):
        whole, output = timed(program, "-c", script, job)
        assert int(output.split()[0]) == trials
        return float(output.split()[1]), whole

    def once():
        shutil.rmtree(store, ignore_errors=True)
        command, output = timed(HEMRA, "run", job, "--json", "--store", store)
        assert json.loads(output)["runs"][0]["cells"][0]["scored"] == trials
        return load(sys.executable, READ_WITH_HEMRA)[0], command, *load(python, LOAD_WITH_HARBOR)

    ours, command, theirs, process = map(statistics.median, zip(*(once() for _ in range(TRIES)), strict=True))
    print(f"reading {trials:,} trials: HEMRA {ours:.2f} s, Harbor's TrialResult and the details {theirs:.2f} s")
    print(f"ratio {theirs / ours:.2f}, target 2")
    print(f"whole processes: hemra run {command:.2f} s, Harbor's loading {process:.2f} s")
    print(f"ratio {process / command:.2f}\n", flush=True)


def stored(folder, trials, attempts):
    store = Store(folder / "store")
    for name, skill in (("a", 0.6), ("b", 0.62)):
        write_stored_run(store, name, trials // 2 // attempts, attempts, skill)
    print(f"{trials:,} stored trials in two runs, {attempts} at each task, each with a HEMRA judge's verdict")
    for words in ([], ["--criteria"], ["--judge", JUDGE]):
        command = [HEMRA, "compare", "a", "b", *words, "--json", "--store", store.root]
        tries = [timed(*command) for _ in range(TRIES)]
        assert json.loads(tries[0][1])["rows"][0]["tasks"] > trials // 3 // attempts
        print(f"hemra compare a b {' '.join(words):16} {statistics.median(t for t, _ in tries):.2f} s, target 2")
    moved = json.loads(tries[0][1])["moved"][0]
    seconds, output = timed(HEMRA, "report", "a", "b", "--store", store.root)
    print(f"hemra report a b {seconds:.2f} s, {Path(output.strip()).stat().st_size / 1000:.0f} KB")
    pages = [
        "",
        "run?name=a",
        "cell?cell=a",
        f"cell?cell=b&on={json.loads(tries[0][1])['rows'][1]['id']}:{JUDGE}&sort=lowest&search=7&page=20",
        "compare?a=a&b=b",
        "compare?a=a&b=b&by=criteria",
        f"compare?a=a&b=b&by=judge:{JUDGE}",
        f"trial?run=a&id={moved['a_trial']}&beside_run=b&beside={moved['b_trial']}",
    ]
    time_pages(store, pages)


def time_pages(store, pages):
    """A change to a run makes the dashboard load all of it again."""
    command = [HEMRA, "dashboard", "--listen", "127.0.0.1:0", "--store", store.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            origin = server.stdout.readline().strip()

            def fetch(page, changed):
                for name in changed:
                    os.utime(store.log_path(name))
                began = time.perf_counter()
                with urllib.request.urlopen(origin + page) as reply:
                    assert b"</html>" in reply.read()
                return time.perf_counter() - began

            print("page, target 0.3 s     first  again  after both runs changed")
            for page in pages:
                first = fetch(page, [])
                again, changed = (statistics.median(fetch(page, runs) for _ in range(TRIES)) for runs in ([], "ab"))
                print(f"{'':22} {first:.3f}  {again:.3f}  {changed:.3f}  /{page[:40]}")
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["reading", "stored"], help="reading, stored or both")
    parser.add_argument("--read-trials", type=int, default=10_000)
    parser.add_argument("--stored-trials", type=int, default=100_000)
    parser.add_argument("--attempts", type=int, default=5, help="at each task, in the stored runs")
    options = parser.parse_args()
    if "reading" in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            reading(Path(folder), options.read_trials)
    if "stored" in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            stored(Path(folder), options.stored_trials, options.attempts)


if __name__ == "__main__":
    main()
