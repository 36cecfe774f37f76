"""Rotating the gateway's log, by the commands that its page gives."""

import re
import subprocess
from pathlib import Path

from support.gateway import serving
from support.project import HEMRA
from support.replies import hello

PAGE = Path(__file__).parents[2] / "docs/gateway.md"
SERVE = ("--provider", "openai", "--key", "OPENAI_API_KEY")


def test_a_rotated_log_stays_readable_and_a_token_starts_afresh_only_if_it_is_copied_back(project):
    move, copy_back = re.findall(r"```sh\n(.*?)```", PAGE.read_text().partition("## Rotating")[2], re.S)
    project.provider.script = hello
    project.env["PATH"] += f":{Path(HEMRA).parent}"

    def follow(commands):
        return subprocess.check_output(["sh", "-ec", commands], cwd=project.folder, env=project.env, text=True)

    with serving(project, *SERVE) as gateway:
        token = gateway.token("ci", "--max-calls", 1)
        assert [gateway.post(token).status for _ in range(2)] == [200, 400]
    assert re.search(r"ci +gpt-5.5 +1 ", follow(move))
    assert project.json("gateway", "token", "list") == []
    follow(copy_back)
    with serving(project, *SERVE) as gateway:
        assert [gateway.post(token).status for _ in range(2)] == [200, 400]
