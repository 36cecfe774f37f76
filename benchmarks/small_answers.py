"""`hemra run`, with a fresh local sandbox for each trial, beside `inspect score`, which has none; and how near to
the ideal rate it comes when the provider is slow. Whole commands.

    .venv/bin/python benchmarks/small_answers.py [inspect] [slow]
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from judging import hemra_rate
from workload import MODEL, answer, instant_provider, write_job

from support.peers import peer_environment
from support.project import Project
from support.trials import write

INSPECT = "inspect-ai==0.3.299"
# Inspect's name for a server that speaks OpenAI's chat completions, as HEMRA does here.
INSPECT_MODEL = "openai-api/instant/gpt-5.5"
SLOW_SECONDS, IN_FLIGHT = 2, 256

UNSCORED_LOG = """
import json
from inspect_ai.log import EvalConfig, EvalDataset, EvalLog, EvalSample, EvalSpec, write_eval_log
from inspect_ai.model import ModelOutput

samples = [
    EvalSample(id=n, epoch=1, input="Do the task.", target="Is it correct?", output=ModelOutput.from_content("m", text))
    for n, text in enumerate(json.load(open("answers.json")), 1)
]
spec = EvalSpec(created="2027-01-01T00:00:00Z", task="t", dataset=EvalDataset(), model=%r, config=EvalConfig())
write_eval_log(EvalLog(status="success", eval=spec, samples=samples), "log.eval")
"""


def inspect_rate(folder, trials):
    programs = peer_environment(INSPECT, "openai", compiled=True)
    write(folder / "answers.json", json.dumps([answer(number) for number in range(trials)]))
    with instant_provider() as provider:
        env = {"HOME": str(folder), "INSTANT_BASE_URL": provider.url, "INSTANT_API_KEY": "placeholder"}
        env["HTTPS_PROXY"] = provider.origin  # Set a proxy, so that Inspect can download nothing, such as a tokeniser.
        subprocess.run([programs / "python", "-c", UNSCORED_LOG % INSPECT_MODEL], cwd=folder, env=env, check=True)
        command = [programs / "inspect", "score", "log.eval", "--scorer", "model_graded_qa", "--overwrite"]
        began = time.perf_counter()
        subprocess.run([*command, "--action", "overwrite"], cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - began
        assert provider.calls() == trials
    return trials / seconds


def beside_inspect(trials):
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        peer = inspect_rate(Path(theirs), trials)
        rate = hemra_rate(Path(ours), "local", trials)
    print(f"hemra run: {rate:.1f} trials/s; inspect score: {peer:.1f} trials/s; over {trials:,} trials")
    print(f"ratio {rate / peer:.2f}, target 2\n", flush=True)


def available_mb():
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable")) / 1024


def with_a_slow_provider(trials):
    with tempfile.TemporaryDirectory() as folder, instant_provider(SLOW_SECONDS) as provider:
        project = Project(Path(folder), provider)
        project.judge(model=MODEL)
        write_job(project.job, trials)
        os.sync()
        before = least = available_mb()
        began = time.perf_counter()
        process = project.start("run", project.job, "--judge", "quality", "--concurrency", IN_FLIGHT)
        while process.poll() is None:
            least = min(least, available_mb())
            time.sleep(0.1)
        rate = trials / (time.perf_counter() - began)
        assert process.returncode == 0 and provider.calls() == trials
    print(f"{IN_FLIGHT} in flight: {rate:.1f} trials/s, {rate * SLOW_SECONDS / IN_FLIGHT:.0%} of ideal, target 90%")
    print(f"{(before - least) / IN_FLIGHT:.1f} MB of the machine's memory for each, target at most 4")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["inspect", "slow"])
    parser.add_argument("--trials", type=int, default=5000)
    options = parser.parse_args()
    if "inspect" in options.parts:
        beside_inspect(options.trials)
    if "slow" in options.parts:
        with_a_slow_provider(options.trials)


if __name__ == "__main__":
    main()
