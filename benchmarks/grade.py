"""`hemra grade` beside rewardkit: the time and the peak memory of the whole command, taking turns.

    .venv/bin/python benchmarks/grade.py [--runs N] [--scale N]

`--scale` multiplies the criteria and the answer's size.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from workload import MODEL, answer, instant_provider

from support.peers import OFFLINE, REWARDKIT, peer_environment
from support.project import CRITERIA, HEMRA
from support.trials import write

TIME_TARGET, MEMORY_TARGET = 10, 4

CHECKS = """\
import rewardkit as rk
from rewardkit import criterion

@criterion(description="the answer has {{n}} words or more")
def has_words(workspace, n):
    return len((workspace / "answer.md").read_text().split()) >= n

for _ in range({scale}):
    rk.file_exists("answer.md")
    rk.file_contains("answer.md", "notice")
    rk.file_contains_regex("answer.md", r"seven \\w+")
    rk.json_key_equals("result.json", "status", "ok")
    rk.csv_cell_equals("table.csv", 0, "years", "6")
    rk.command_succeeds("test -s answer.md", weight=2.0)
    rk.command_output_contains("cat result.json", "ok")
    rk.has_words(100)
"""

# Linux counts the memory of the process that forks a command as the command's own, so this one is kept small.
MEASURE = """\
import os, sys, time
began = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
print(time.perf_counter() - began, megabytes, usage.ru_utime + usage.ru_stime)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu: float


def measure(command, folder, env):
    measurer = [sys.executable, "-S", "-c", MEASURE]
    finished = subprocess.run([*measurer, *command], cwd=folder, env=env, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return Cost(*map(float, finished.stdout.split()))


def write_task(folder, scale):
    write(folder / "app/answer.md", "\n".join(answer(number) for number in range(scale)))
    write(folder / "app/result.json", {"status": "ok"})
    write(folder / "app/table.csv", "claim,years\ndebt,6\n")
    write(folder / "programmatic/checks.py", CHECKS.format(scale=scale))
    criteria = "".join(CRITERIA.replace('name = "', f'name = "n{number}-') for number in range(scale))
    write(folder / "model/quality.toml", f'[judge]\njudge = "{MODEL}"\nfiles = ["answer.md"]\n{criteria}')


def run_once(program, rubric, env):
    """Seconds, megabytes and the rewards."""
    app = rubric.parent / "app"
    output = rubric.parent / "logs/reward.json"
    output.unlink(missing_ok=True)
    seconds, megabytes, _ = measure([*program, rubric, "--workspace", app, "--output", output], app, env)
    return seconds, megabytes, json.loads(output.read_text())


def compare(rubric, programs, env, runs):
    """The first run of each warms the disk's cache, and is not counted."""
    rounds = [{name: run_once(program, rubric, env) for name, program in programs.items()} for _ in range(runs + 1)]
    assert len({json.dumps(run[2]) for one in rounds for run in one.values()}) == 1, "the rewards differ"
    medians = {}
    for name in programs:
        seconds, megabytes = medians[name] = [statistics.median(one[name][i] for one in rounds[1:]) for i in (0, 1)]
        print(f"{rubric.name} rubric, {name}: {seconds:.3f} s, {megabytes:.0f} MB (median of {runs})")
    faster, smaller = (theirs / ours for ours, theirs in zip(*medians.values(), strict=True))
    print(f"time ratio {faster:.1f}, target {TIME_TARGET}; memory ratio {smaller:.1f}, target {MEMORY_TARGET}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--scale", type=int, default=1)
    options = parser.parse_args()
    programs = {
        "hemra grade": [HEMRA, "grade"],
        "rewardkit": [peer_environment(REWARDKIT, compiled=True) / "rewardkit"],
    }
    with tempfile.TemporaryDirectory() as folder, instant_provider() as provider:
        env = OFFLINE | {"PATH": os.environ["PATH"], "OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "placeholder"}
        write_task(Path(folder), options.scale)
        for rubric in ("programmatic", "model"):
            compare(Path(folder, rubric), programs, env, options.runs)


if __name__ == "__main__":
    main()
