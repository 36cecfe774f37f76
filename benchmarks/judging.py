"""Whole `hemra run` commands, with default settings, beside rewardkit on the same machine in the same run.

    .venv/bin/python benchmarks/judging.py [local] [docker]

rewardkit starts afresh for each trial, so its rate does not depend on their number, and it is given fewer.
It runs one trial for each core at once.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker
from workload import MODEL, instant_provider, write_job, write_rewardkit_trials

from support.engine import docker_engine
from support.harbor import provider_beside_the_containers, rewardkit_image
from support.peers import OFFLINE, REWARDKIT, peer_environment
from support.project import Project

CORES = os.cpu_count()
TARGETS = {"local": 150, "docker": 15}


def hemra_rate(folder, sandbox, trials):
    with instant_provider() as provider:
        project = Project(folder, provider)
        project.judge(model=MODEL)
        write_job(project.job, trials)
        project.hemra("judge", "check", "quality", "--sandbox", sandbox)  # Builds the image, as for the peer.
        os.sync()
        began = time.perf_counter()
        project.run("--sandbox", sandbox)
        seconds = time.perf_counter() - began
        judged = [row["judges"]["quality"]["status"] for row in project.export().values()]
        assert judged == ["scored"] * trials and provider.calls() == trials + 1
    return trials / seconds


def peer_rate(workspaces, grade):
    """The first trial warms the disk's cache, and is not timed."""
    grade(workspaces[0])
    began = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(grade, workspaces[1:]))
    seconds = time.perf_counter() - began
    for workspace in workspaces:
        assert "reward" in json.loads((workspace / "reward.json").read_text())
        assert '"error"' not in (workspace / "reward-details.json").read_text()
    return (len(workspaces) - 1) / seconds


def rewardkit_process_rate(folder, trials):
    program = peer_environment(REWARDKIT, compiled=True) / "rewardkit"
    with instant_provider() as provider:
        env = OFFLINE | {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "placeholder"}

        def grade(workspace):
            options = ["--workspace", workspace, "--output", workspace / "reward.json"]
            command = [program, folder / "tests", *options]
            subprocess.run(command, cwd=workspace, env=env, check=True, stdout=subprocess.DEVNULL)

        return peer_rate(write_rewardkit_trials(folder, trials + 1), grade)


def rewardkit_container_rate(folder, trials):
    """On the same base as HEMRA's sandbox. Its containers need a network, and hold the key."""
    client, image = docker.from_env(), rewardkit_image()
    with provider_beside_the_containers() as (address, port):
        env = OFFLINE | {"OPENAI_BASE_URL": f"http://{address}:{port}/v1", "OPENAI_API_KEY": "placeholder"}

        def grade(workspace):
            command = ["rewardkit", "/tests", "--output", "/app/reward.json"]
            volumes = [f"{workspace}:/app", f"{folder}/tests:/tests"]
            client.containers.run(image, command, environment=env, volumes=volumes, working_dir="/app", remove=True)

        return peer_rate(write_rewardkit_trials(folder, trials + 1), grade)


def measure(sandbox, trials, peer_trials):
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        peer = (rewardkit_process_rate if sandbox == "local" else rewardkit_container_rate)(Path(theirs), peer_trials)
        rate = hemra_rate(Path(ours), sandbox, trials)
    unit = "process" if sandbox == "local" else "container"
    print(f"hemra run --sandbox {sandbox}: {rate:.1f} trials/s over {trials:,} trials")
    print(f"rewardkit, a {unit} per trial: {peer:.2f} trials/s over {peer_trials} trials")
    print(f"ratio {rate / peer:.1f}, target {TARGETS[sandbox]}\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sandboxes", nargs="*", default=list(TARGETS), help="local, docker or both")
    parser.add_argument("--local-trials", type=int, default=3000)
    parser.add_argument("--docker-trials", type=int, default=300)
    parser.add_argument("--peer-trials", type=int, default=10 * CORES)
    options = parser.parse_args()
    if "local" in options.sandboxes:
        measure("local", options.local_trials, options.peer_trials)
    if "docker" in options.sandboxes:
        with docker_engine():
            measure("docker", options.docker_trials, options.peer_trials)


if __name__ == "__main__":
    main()
