"""The example dataset through `hemra run` with a HEMRA judge, beside `harbor run` without one.

    .venv/bin/python benchmarks/tasks.py [--rounds N]

Both kill containers without a grace period. Harbor's verifiers have the network and the key; HEMRA's have
neither, and go through the gateway. The two take turns, and the medians are compared.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workload import instant_provider

from support.engine import docker_engine
from support.harbor import copy_example, harbor_variables, provider_beside_the_containers
from support.peers import OFFLINE
from support.project import Project
from support.trials import write

TRIALS = 8
TARGET = 1.10
NOT_JUDGED = {"status": None, "cause": "not judged", "detail": "there is no judgment"}


def hemra_seconds(project, name):
    began = time.perf_counter()
    process = project.start("run", "examples/run.toml", "--name", name)
    said = process.communicate()[1]
    seconds = time.perf_counter() - began
    if process.returncode not in (0, 1):
        sys.exit(f"hemra run ended with code {process.returncode}:\n{said}")
    rows = project.export(name).values()
    results = [(row["trial"], row) for row in rows]
    results += ((f"{row['trial']}, its judge", row["judges"].get("quality") or NOT_JUDGED) for row in rows)
    unscored = [f"{who}: {one['cause']}: {one['detail']}" for who, one in results if one["status"] != "scored"]
    require_scores("hemra run", len(rows), unscored, said + (project.store / "runs" / name / "harbor.log").read_text())
    return seconds


def harbor_seconds(project, name, url):
    # A verifier's own container takes no further Compose file, but the example's verifiers share the agent's.
    no_grace = write(project.folder / "no-grace.yaml", "services:\n  main:\n    stop_grace_period: 0s\n")
    config = {
        "job_name": name,
        "agents": [{"name": "oracle"}, {"name": "nop"}],
        "datasets": [{"path": "examples/legal"}],
        "environment": {"extra_docker_compose": [str(no_grace)]},
        "verifier": {"env": {"OPENAI_BASE_URL": url, **OFFLINE}},
    }
    command = ["harbor", "run", "--quiet", "--yes", "--config", write(project.folder / "job.json", config)]
    began = time.perf_counter()
    ended = subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    results = [json.loads(file.read_text()) for file in project.folder.glob(f"jobs/{name}/*/result.json")]
    unscored = [
        f"{result['trial_name']}: {(result['exception_info'] or {}).get('exception_message') or rewards}"
        for result in results
        if (rewards := (result["verifier_result"] or {}).get("rewards") or {}).get("quality") != 1
    ]
    require_scores("harbor run", len(results), unscored, ended.stdout + ended.stderr)
    return seconds


def require_scores(program, trials, unscored, output):
    """The job's folder is about to be deleted, so all that explains a lost trial is printed."""
    if unscored or trials != TRIALS:
        heading = f"{program} left {trials} of {TRIALS} trials, and not a score for each, so its time does not count:"
        sys.exit("\n".join([heading, *unscored, "Its output ends:", output[-3000:]]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with (
        docker_engine(),
        tempfile.TemporaryDirectory() as folder,
        instant_provider() as provider,
        provider_beside_the_containers() as (address, port),
    ):
        project = Project(Path(folder), provider)
        project.env |= harbor_variables()
        copy_example(project.folder / "examples")
        hemra_seconds(project, "warm-up")  # Builds every image.
        url = f"http://{address}:{port}/v1"
        turns = [(harbor_seconds(project, f"h{n}", url), hemra_seconds(project, f"h{n}")) for n in range(rounds)]
    theirs, ours = map(statistics.median, zip(*turns, strict=True))
    print("each round, harbor and hemra:", ", ".join(f"{a:.1f} s and {b:.1f} s" for a, b in turns))
    print(f"harbor run: {theirs:.1f} s; hemra run with a judge: {ours:.1f} s, over {TRIALS} trials")
    print(f"ratio {ours / theirs:.2f}, target at most {TARGET:.2f}")


if __name__ == "__main__":
    main()
