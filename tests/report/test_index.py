import json
import re
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from hemra.store.log import LogAppender
from hemra.store.records import Withdrawn
from support.project import HEMRA
from support.stores import write_untidy_run


def run_read_only(project, *command):
    script = 'mount --bind -o ro .hemra .hemra && ! touch .hemra/new && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *command]
    done = subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("has_index", [True, False])
def test_a_store_that_cannot_be_written_can_be_read(project, runs, has_index):
    runs.add("strong", [0.5, 1.0])
    for part in () if has_index else runs.store.root.rglob("*.sqlite*"):
        part.unlink()
    assert json.loads(run_read_only(project, HEMRA, "show", "strong", "--json"))["cells"][0]["mean_reward"] == 0.75


def test_the_index_of_a_store_that_cannot_be_written_is_not_held_in_memory(project, runs):
    write_untidy_run(runs.store, "large", 0, tasks=2000, has_own_criteria=False)
    script = textwrap.dedent("""
        import os, pathlib, hemra.store.store
        with hemra.store.store.Store(pathlib.Path(".hemra")).open("large"):
            print([os.path.realpath(file) for file in pathlib.Path("/proc/self/fd").iterdir()])
    """)
    # SQLite's temporary files have this prefix. In newer versions they have no name, and Linux shows their inode.
    assert re.search(r"/(etilqs_\w+|#\d+) \(deleted\)", run_read_only(project, sys.executable, "-c", script))


def test_a_withdrawn_trial_and_its_verdict_no_longer_count(project, runs):
    project.trial("kept")
    project.trial("gone", answer="WRONG", reward=0.0)
    project.judge()
    project.run()
    gone = project.export()["gone__a1"]["id"]
    with closing(LogAppender(runs.store.log_path("strong"))) as log:
        log.append([Withdrawn(trial=gone)])
    (cell,) = project.json("show", "strong")["cells"]
    judged = cell["judges"]["quality"]
    assert (cell["trials"], cell["mean_reward"], judged["mean"], judged["total"]) == (1, 1, 1, 1)


@pytest.mark.parametrize("kept", [0.2, 0.5, 0.9])
def test_an_index_that_is_damaged_deep_inside_is_rebuilt(project, runs, kept):
    for name in "ab":
        runs.add(name, [0.5] * 200)
    expected = runs.compare()
    for words in (["compare", "a", "b"], ["run", "jobs/a"]):
        (index,) = runs.store.log_path("a").parent.glob("*.sqlite")
        whole = index.read_bytes()
        index.write_bytes(whole[: int(len(whole) * kept) // 4096 * 4096].ljust(len(whole), b"\0"))
        project.hemra(*words)
    assert runs.compare() == expected
