"""What the daemon costs while it is idle, and how soon it starts on a finished trial.

    .venv/bin/python benchmarks/daemon.py [--jobs N]

It watches N finished jobs, and a job with twenty trials that are still running.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from workload import instant_provider, write_job

from support.daemon import Daemon
from support.project import Project, eventually

IDLE_SECONDS = 30
TRIALS_IN_A_JOB = 10


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def seconds_to_first_call(provider, result):
    calls, began = provider.calls(), time.perf_counter()
    result.with_suffix(".later").rename(result)
    eventually(lambda: provider.calls() > calls, step=0.005)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100)
    jobs = parser.parse_args().jobs
    with tempfile.TemporaryDirectory() as folder, instant_provider() as provider:
        project = Project(Path(folder), provider)
        project.judge()
        for number in range(jobs):
            write_job(project.folder / f"jobs/job-{number}", TRIALS_IN_A_JOB)
        results = [project.trial(attempt=attempt) / "result.json" for attempt in range(20)]
        for result in results:
            result.rename(result.with_suffix(".later"))
        daemon = Daemon(project, "--watch", "jobs", "--judge", "quality")
        daemon.until_scored(jobs * TRIALS_IN_A_JOB)
        time.sleep(3)
        before = cpu_seconds(daemon.process.pid)
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(daemon.process.pid) - before) / IDLE_SECONDS
        megabytes, _ = daemon.megabytes_and_descriptors()
        delays = []
        for number, result in enumerate(results[:10]):
            time.sleep(1.5 + number * 0.037)  # Long enough for the run to close, and out of step with the watcher.
            delays.append(seconds_to_first_call(provider, result))
        daemon.stop()
    print(f"idle: {idle:.2%} of a core and {megabytes:.0f} MB, target under 1%")
    print(
        f"finished trial to model call: median {statistics.median(delays):.2f} s, most {max(delays):.2f} s, target 1 s"
    )


if __name__ == "__main__":
    main()
