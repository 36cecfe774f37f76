"""How `hemra run` grows with its trials: the time and peak memory of whole commands, at several sizes.

    .venv/bin/python benchmarks/growth.py [job] [lines] [atif] [--trials 1000 10000] [--no-judge]

The commands run in the order shown, on one store. CPU time is that of the command and its sandboxes, and the peak is
that of the largest of those processes. A repeat must look at every trial's folders, and waits for those that the
system has dropped from its cache since they were judged. So it is run twice, and each command shows how much it
read from the disk.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from workload import MODEL, answer, instant_provider, write_job

from support.daemon import Daemon
from support.project import Project
from support.trials import agent, trajectory, user, write

COMMANDS = {
    "try five": ["--limit", "5"],
    "judge all": [],
    "repeat": [],
    "repeat again": [],
    "dry run": ["--dry-run"],
    "five again": ["--limit", "5"],
}


def write_source(project, kind, trials):
    if kind == "job":
        write_job(project.job, trials)
        return project.job
    if kind == "atif":
        for number in range(trials):
            write(project.folder / f"answers/task-{number}.json", trajectory(user("Answer."), agent(answer(number))))
        return project.folder / "answers"
    with (project.folder / "answers.jsonl").open("w") as file:
        for number in range(trials):
            print(json.dumps({"task": f"task-{number}", "agent": "tutor", "output": answer(number)}), file=file)
    return file.name


def cost_of(project, *words):
    began = time.perf_counter()
    process = project.start(*words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    seconds = f"{time.perf_counter() - began:8.2f} s{usage.ru_utime + usage.ru_stime:8.2f} s"
    return f"{seconds}{usage.ru_maxrss / 1024:7.0f} MB{usage.ru_inblock / 2048:7.0f} MB"


def daemon_megabytes(project, judging):
    """Its peak when it starts on the finished job. Unlike a run, it holds each trial until it has looked at it."""
    daemon = Daemon(project, "--watch", "jobs", *judging)
    daemon.event("run_settled", seconds=600)
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    daemon.stop()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure(kind, trials, judges):
    with tempfile.TemporaryDirectory() as folder, instant_provider() as provider:
        project = Project(Path(folder), provider)
        project.judge(model=MODEL)
        judging = ["--judge", "quality"] if judges else []
        run = ["run", write_source(project, kind, trials), *judging]
        os.sync()
        print(f"\n{f'{kind}, {trials:,}':16}{'wall':>10}{'CPU':>10}{'peak':>10}{'from disk':>10}")
        for name, words in COMMANDS.items():
            print(f"{name:16}{cost_of(project, *run, *words)}", flush=True)
        if kind == "job":
            print(f"{'daemon':36}{daemon_megabytes(project, judging):7.0f} MB")
        assert provider.calls() == (trials if judges else 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=["job", "lines"], help="a Harbor job, JSON Lines or ATIF files")
    parser.add_argument("--trials", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--no-judge", action="store_true", help="only read and record the trials")
    options = parser.parse_args()
    for kind in options.kinds:
        for trials in options.trials:
            measure(kind, trials, judges=not options.no_judge)


if __name__ == "__main__":
    main()
