"""Reading a large job beside Harbor's own result model.

    .venv/bin/python benchmarks/reading.py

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
from pathlib import Path

from recorded import write_harbor_trial

from support.peers import HARBOR, OFFLINE, peer_environment
from support.project import HEMRA

TRIES = 3

READ_WITH_HEMRA = """
import math, pathlib, sys, time
import anyio, trio
from hemra.actors.verifier_reader import VerifierFiles, verifier_reader
from hemra.gateway.keys import key_redactor
from hemra.formats.harbor.trial_folder import TrialFolder

redactor = key_redactor({})

async def read():
    began = time.perf_counter()
    outbox, inbox = anyio.create_memory_object_stream(math.inf)
    for folder in pathlib.Path(sys.argv[1]).iterdir():
        await verifier_reader(VerifierFiles(TrialFolder(str(folder), redactor)), outbox.clone())
    trials = [inbox.receive_nowait() for _ in range(inbox.statistics().current_buffer_used)]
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
    python = peer_environment(HARBOR, compiled=True) / "python"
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


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=10_000)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder), trials)


if __name__ == "__main__":
    main()
