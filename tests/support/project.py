"""A user's project folder, and the installed `hemra` program run inside it."""

import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from hemra.common.compression import decompress
from hemra.report.export import write_lines
from hemra.store.log import FIRST_RECORD
from hemra.store.records import Blob
from hemra.store.run import StoredRun
from hemra.store.store import Store

from .provider import KEY
from .trials import write, write_trial

HEMRA = str(Path(sys.executable).with_name("hemra"))

CRITERIA = """
[[criterion]]
name = "correct"
description = "Is the answer correct?"

[[criterion]]
name = "clear"
description = "How clear is it?"
type = "likert"
"""


class Project:
    def __init__(self, folder, provider):
        self.folder = folder
        self.provider = provider
        self.started = []
        self.store = folder / ".hemra"
        self.job = folder / "jobs" / "strong"
        # Every base URL is set, so that no default is ever contacted.
        inherited = ("PATH", "HOME", "DOCKER_HOST", "DOCKER_CONTEXT", "HEMRA_BASE_IMAGE")
        self.env = {name: os.environ[name] for name in inherited if name in os.environ} | {
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_BASE_URL": provider.url,
            "ANTHROPIC_BASE_URL": provider.origin,
        }

    def trial(self, *args, **kwargs):
        return write_trial(self.job, *args, **kwargs)

    def judge(
        self, name="quality", *, reads=("output",), criteria=CRITERIA, model="openai/gpt-5.5", options="", settings=""
    ):
        """`options` go under the rubric's [judge], and `settings` at the top of judge.toml."""
        provider = model.partition("/")[0]
        folder = self.folder / "judges" / name
        table = f'[model]\nprovider = "{provider}"\nkey = "{provider.upper()}_API_KEY"\n'
        write(folder / "judge.toml", f"reads = {json.dumps(list(reads))}\n{settings}\n{table}")
        if criteria:
            write(folder / "rubric.toml", f'[judge]\njudge = "{model}"\n{options}\n{criteria}')
        return folder

    def start(self, *args, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(
            subprocess.Popen([HEMRA, *map(str, args)], cwd=self.folder, env=self.env, **pipes | options)
        )
        return self.started[-1]

    def hemra(self, *args, code=0):
        process = self.start(*args)
        out, err = process.communicate(timeout=240)
        assert "Traceback" not in err, err
        assert process.returncode == code, f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(args, code, out, err)

    def json(self, *args, code=0):
        return json.loads(self.hemra(*args, "--json", code=code).stdout)

    def run(self, *args, judge="quality", code=0):
        return self.hemra("run", self.job, "--judge", judge, *args, code=code)

    def export(self, run="strong"):
        """Trials by name, as `hemra export` prints them. This starts no process, because tests call it very often."""
        with Store(self.folder / ".hemra").open(run) as stored:
            write_lines(run, stored, printed := io.BytesIO())
        rows = map(json.loads, printed.getvalue().splitlines())
        return {row["trial"]: row for row in rows}

    def judged(self, *args, judge="quality", code=0):
        """Run, and return the judgment of the only trial."""
        self.run(*args, judge=judge, code=code)
        (row,) = self.export().values()
        return row["judges"][judge]

    def stored_bytes(self):
        """All that the store holds, with compressed bodies, records and files in plain form too."""
        files = [path for path in self.store.rglob("*") if path.is_file()]
        found = [decompress(path.read_bytes()) if path.suffix == ".zst" else path.read_bytes() for path in files]
        for log in (path for path in files if path.name == "events.log"):
            with StoredRun(log) as run:
                for *_, record in run.log.scan(FIRST_RECORD, run.log.size()):
                    found.append(run.blob(record.sha256) if isinstance(record, Blob) else repr(record).encode())
        return b"".join(found)


def eventually(condition, seconds=60, step=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(step)
    return result
