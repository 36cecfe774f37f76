"""docs/tuning.md, followed command by command."""

import re
import shutil
import subprocess
from pathlib import Path

from support.project import HEMRA

ROOT = Path(__file__).parents[2]


def test_the_page_leads_from_nothing_to_a_tuned_judge_and_the_whole_run(project):
    (project.folder / "examples").mkdir()
    shutil.copy(ROOT / "examples/answers.jsonl", project.folder / "examples")
    project.provider.script = lambda request: request.verdict(teaches="yes" if ", because" in request.text else "no")
    env = project.env | {"PATH": f"{Path(HEMRA).parent}:{project.env['PATH']}"}
    printed, calls = [], []
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.S):
        done = subprocess.run(["sh", "-ec", block], cwd=project.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed.append(done.stdout)
        calls.append(len(project.provider.requests))
    assert calls == [1, 6, 11, 18]
    assert "--- user" in printed[1] and "5 of 12" in printed[1]
    assert "teaches" in printed[2]
    assert re.search(r"quality +7 +0 +7 ", printed[3]) and "12 of 12" in printed[3]
