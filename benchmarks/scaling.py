"""Every kind of criterion on a large input and on a tenth of it: whole commands on one trial, each run once.

    .venv/bin/python benchmarks/scaling.py [CASE...] [--sandbox docker] [--check] [--cpu]

For `hemra grade` and `hemra run` it prints the seconds at both sizes, their ratio, and the largest process's megabytes
at the large size. Then, at that size, the megabytes of the run's log, the seconds to repeat the finished run, and
rewardkit's if it does the same work.
"""

import argparse
import json
import tempfile
from contextlib import nullcontext
from pathlib import Path

from grade import measure
from scaling_cases import CASES, TRAJECTORY

from support.engine import docker_engine
from support.peers import OFFLINE
from support.project import HEMRA, Project
from support.provider import KEY, Provider, Response
from support.trials import manifest_entry, write
from support.verifier import rewardkit_with_extras

SCALES = (1, 10)


def answer(request):
    if "questions" not in (body := request.body):
        return request.verdict()
    answers = dict.fromkeys(body["questions"], {"type": "noul", "noul": 1.0})  # noqa: RUF024
    return Response(200, {"model": body["model"], "answers": answers, "usage": {"input_tokens": 1, "output_tokens": 1}})


class Bench:
    """One case at one size, as a HEMRA judge with its trial and as a verifier's rubric."""

    def __init__(self, folder, provider, case):
        self.project = project = Project(folder, provider)
        project.env |= OFFLINE | {"TYPESAFE_API_KEY": KEY, "TYPESAFE_BASE_URL": provider.origin}
        trial = project.trial(files=case.files, steps=case.steps)
        self.app = trial / "artifacts/app"
        for name, content in case.beside_steps.items():
            write(trial / "agent" / name, content)
        if case.reads == "artifacts":
            write(trial / "artifacts/manifest.json", [manifest_entry(f"/app/{n}", kind="file") for n in case.files])
        model = "typesafe/" if '"jev"' in case.rubric.get("rubric.toml", "") else "openai/"
        judge = project.judge(reads=[case.reads], criteria=None, model=model, settings="max_calls = 500")
        for name, text in case.rubric.items():
            write(judge / name, text.replace(TRAJECTORY, "/logs/agent/trajectory.json"))
            write(folder / "tests" / name, text.replace(TRAJECTORY, f"{trial}/agent/trajectory.json"))

    def grade(self, *program):
        folder = self.project.folder
        command = [*program, folder / "tests", "--workspace", self.app, "--output", folder / "logs/reward.json"]
        return self._measure(command, self.app), json.loads((folder / "logs/reward.json").read_text())

    def hemra(self, *arguments):
        return self._measure([HEMRA, *arguments], self.project.folder)

    def run(self, sandbox):
        return self.hemra("run", self.project.job, "--judge", "quality", "--sandbox", sandbox)

    def _measure(self, command, folder):
        self.project.provider.requests.clear()
        return measure(command, folder, self.project.env)


def time_case(make, provider, options):
    def seconds(cost):
        return cost.cpu if options.cpu else cost.seconds

    def growth(small, large):
        times = f"{seconds(small):6.2f} {seconds(large):6.2f} {seconds(large) / seconds(small):5.1f}"
        return f"{times} {large.megabytes:4.0f}"

    grades, runs = [], []
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder), provider, case := make(scale))
            if options.sandbox == "docker":  # Builds the image.
                bench.hemra("judge", "check", "quality", "--sandbox", "docker")
            cost, rewards = bench.grade(HEMRA, "grade")
            grades.append(cost)
            runs.append(bench.run(options.sandbox))
            if scale != SCALES[-1]:
                continue
            logged = (bench.project.store / "runs/strong/events.log").stat().st_size / 1e6
            cells = [growth(*grades), growth(*runs), f"{logged:5.1f}", f"{seconds(bench.run(options.sandbox)):6.2f}"]
            assert not provider.requests, "the finished run was paid for again"
            (row,) = bench.project.export().values()
            assert row["judges"]["quality"]["score"] == rewards["reward"], "hemra run and hemra grade differ"
            if case.peer:
                cost, theirs = bench.grade(rewardkit_with_extras() / "rewardkit")
                assert theirs == rewards, "rewardkit and hemra grade differ"
            cells.append(f"{seconds(cost):6.2f} {cost.megabytes:4.0f}" if case.peer else f"{'-':>11}")
            if options.check:
                cells.append(f"{seconds(bench.hemra('judge', 'check', 'quality', '--sandbox', options.sandbox)):6.2f}")
    print(f"{make.__doc__:34}", *cells, sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--sandbox", choices=("local", "docker"), default="local")
    parser.add_argument("--check", action="store_true", help="also time `hemra judge check`")
    parser.add_argument("--cpu", action="store_true", help="print CPU time, without a container's, for a busy machine")
    options = parser.parse_args()
    sizes = " tenth  large ratio   MB"
    print(f"{'':34} | {'hemra grade':24} | {f'hemra run, {options.sandbox}':24} |   log | repeat | rewardkit")
    print(f"{'':34} | {sizes} | {sizes} |    MB |  large |  large   MB" + " |  check" * options.check)
    with Provider() as provider, docker_engine() if options.sandbox == "docker" else nullcontext():
        provider.script = answer
        for name in options.cases:
            time_case(CASES[name], provider, options)


if __name__ == "__main__":
    main()
