"""Importing a folder of ATIF files, beside `scout import`.

    .venv/bin/python benchmarks/importing.py [--trials 200] [--trajectory FILE]

Each figure is the time of the whole command, into an empty store, with the files in the disk's cache. Without
--trajectory, each file has 60 tool calls that print Python source, and is about 300 KB.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from workload import timed

from support.peers import SCOUT, peer_environment, scout_variables
from support.project import HEMRA

WANTED_RATIO = 5
COUNT_IN_SCOUT = """
import glob, pyarrow.parquet
print(sum(pyarrow.parquet.read_metadata(file).num_rows for file in glob.glob("db/*.parquet")))
"""


def made_up_trajectory():
    source = Path(argparse.__file__).read_text() * 4
    steps = [{"source": "user", "message": "Explain how the parser works."}]
    for number in range(60):
        call = {"tool_call_id": f"c{number}", "function_name": "bash", "arguments": {"command": f"show {number}"}}
        result = {"source_call_id": f"c{number}", "content": source[number * 4700 : (number + 1) * 4700]}
        steps.append(
            {"source": "agent", "message": "Next.", "tool_calls": [call], "observation": {"results": [result]}}
        )
    steps = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.7", "agent": {"name": "bot", "version": "1"}, "steps": steps}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--tries", type=int, default=3)
    parser.add_argument("--trajectory", type=Path, help="a real ATIF file to copy")
    options = parser.parse_args()
    peer = peer_environment(*SCOUT, compiled=True)
    trajectory = json.loads(options.trajectory.read_text()) if options.trajectory else made_up_trajectory()
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, "atif")).mkdir()
        for number in range(options.trials):
            (source / f"task-{number}.json").write_text(json.dumps(trajectory | {"session_id": f"s{number}"}))
        environment = os.environ | scout_variables(peer)
        commands = {
            "HEMRA": [HEMRA, "run", source],
            "Scout": [peer / "scout", "import", "atif", "-P", f"path={source}", "-T", "db"],
        }
        times = {name: [] for name in commands}
        for _ in range(options.tries):
            folder = tempfile.mkdtemp(dir=scratch)
            for name, command in commands.items():
                times[name].append(timed(command, folder, environment))
        exported = subprocess.check_output([HEMRA, "export", "atif"], cwd=folder)
        in_scout = int(subprocess.check_output([peer / "python", "-c", COUNT_IN_SCOUT], cwd=folder))
        assert len(exported.splitlines()) == in_scout == options.trials, "a tool did not import every file"
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in times.items()}
    print(f"{options.trials} files of {len(json.dumps(trajectory)) >> 10} KB")
    for name, (clock, processor) in medians.items():
        print(f"{name}: {clock:.2f} s, {processor:.2f} s of processor time")
    ratio = medians["Scout"][0] / medians["HEMRA"][0]
    print(f"HEMRA is {ratio:.1f} times as fast. The target is {WANTED_RATIO}.")
    return ratio < WANTED_RATIO


if __name__ == "__main__":
    raise SystemExit(main())
