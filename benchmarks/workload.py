"""What every judging benchmark grades: an 8 KB answer, on two criteria in one call."""

import random
import resource
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.project import CRITERIA
from support.trials import write, write_trial

PROVIDER = Path(__file__).with_name("instant_provider.py")
MODEL = "openai/gpt-5.5"
ANSWER_BYTES = 8192

_WORDS = ["the", "claim", "lapses", "after", "six", "years", "because", "notice", "was", "served", "late", "and"]


def answer(number):
    """Different for each trial, so that nothing can be shared between them."""
    return " ".join(random.Random(number).choices(_WORDS, k=ANSWER_BYTES // 3))[:ANSWER_BYTES]


def write_job(job, trials):
    for number in range(trials):
        write_trial(job, f"task-{number:05}", answer=answer(number))


def write_rewardkit_trials(folder, trials):
    """A rubric, and a workspace for each trial."""
    write(folder / "tests/quality.toml", f'[judge]\njudge = "{MODEL}"\nfiles = ["answer.md"]\n{CRITERIA}')
    return [write(folder / f"app-{number}/answer.md", answer(number)).parent for number in range(trials)]


def timed(command, folder, environment):
    """Returns the seconds on the clock and on the processors."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


class InstantProvider:
    """The address of a running scripted provider, and its count of calls."""

    def __init__(self, port):
        self.origin = f"http://127.0.0.1:{port}"
        self.url = f"{self.origin}/v1"

    def calls(self):
        with urllib.request.urlopen(self.origin) as reply:
            return int(reply.read())


@contextmanager
def instant_provider(delay=0, cites=False):
    command = [sys.executable, PROVIDER, "127.0.0.1", "0", str(delay), "cites" if cites else ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield InstantProvider(int(server.stdout.readline()))
        finally:
            server.kill()
