"""The commands, as the documentation gives them."""

import csv
import io
import os
import pty
import re
import shlex
import shutil

import pytest

from support.provider import error
from support.trials import write, write_trial

SETTINGS = """\
description = "Is the final answer correct and well argued?"
version = "1"
reads = ["output", "trajectory"]   # output | artifacts | trajectory | workspace
max_calls = 200                     # model calls per trial
timeout_sec = 600

[model]
provider = "openai"                 # openai | anthropic
key = "OPENAI_API_KEY"              # a name, never a value
base_url = "{url}"
"""


def test_from_no_judge_to_a_comparison(project, sandbox):
    def typed(line, *more):
        return project.hemra(*shlex.split(line)[1:], *more).stdout

    for task in range(6):
        write_trial(project.folder / "jobs/strong", f"task-{task}")
        write_trial(project.folder / "jobs/weak", f"task-{task}", answer="WRONG" if task < 3 else "Right.")
    typed("hemra judge add quality --reads output,trajectory --provider openai --model openai/gpt-5.5")
    assert re.search(r"quality +output,trajectory +openai/gpt-5.5", typed("hemra judge list"))
    described = typed("hemra judge show quality")
    fingerprint = project.json("judge", "show", "quality")["fingerprint"]
    for fact in ("/evidence/output.md", "OPENAI_API_KEY", f"{project.provider.url}/chat", "correct", fingerprint):
        assert fact in described
    assert f"a {sandbox} sandbox started" in typed("hemra judge check quality", "--sandbox", sandbox)
    write(project.folder / "judges/quality/judge.toml", SETTINGS.format(url=project.provider.url))
    summary = typed("hemra run jobs/strong jobs/weak --judge quality", "--sandbox", sandbox)
    compare = "hemra compare strong/judged/claude-code weak/judged/claude-code --judge quality"
    assert f"Next: {compare}" in summary and re.search(r"weak/judged/claude-code .* 0\.500 \(6 of 6\)", summary)
    assert "-0.5" in typed(compare)
    row = project.json(*compare.split()[1:])["rows"][0]
    assert (row["a"], row["b"], row["diff"], row["tasks"]) == (1, 0.5, -0.5, 6)
    assert row["ci_low"] < -0.5 < row["ci_high"]
    assert len(project.provider.requests) == 13


def test_a_run_file_applies_each_judge_to_its_datasets(project):
    project.judge("quality")
    project.judge("style")
    write_trial(project.folder / "évals/jobs/monday", "contract", dataset="legal")
    write_trial(project.folder / "évals/jobs/monday", "parser", dataset="code")
    judges = '[[judge]]\nname = "quality"\ndatasets = ["legal"]\n[[judge]]\nname = "style"\n'
    write(project.folder / "évals/run.toml", f'name = "strong"\njobs = ["jobs/monday"]\n{judges}')
    project.hemra("run", "évals/run.toml")
    judged = {row["task"]: sorted(row["judges"]) for row in project.export().values()}
    assert judged == {"contract": ["quality", "style"], "parser": ["style"]}
    assert len(project.provider.requests) == 3


def test_a_judge_can_be_added_to_a_stored_run_after_its_job_has_gone(project):
    project.trial(answer="THE-ANSWER", files={"a": "b"})
    project.judge(reads=["trajectory", "workspace"])
    before = project.judged()
    shutil.rmtree(project.job)
    project.judge("other", reads=["instruction", "output"])
    project.judge("files", reads=["workspace"])
    project.hemra("run", "--name", "strong", "--judge", "other", "--judge", "files", "--judge", "quality")
    judges = project.export()["quorum__a1"]["judges"]
    assert (judges["quality"], judges["other"]["status"], judges["files"]["status"]) == (before, "scored", "skipped")
    assert len(project.provider.requests) == 2 and "THE-ANSWER" in project.provider.requests[1].text


@pytest.mark.parametrize(
    ("step", "script", "code"),
    [
        ("key", None, 2),
        ("sandbox", None, 2),
        ("provider", lambda request: error(401), 1),
        ("provider", lambda request: error(400, "unsupported parameter"), 1),
        ("verdict", lambda request: "Looks fine.", 1),
    ],
)
def test_check_names_the_step_that_fails(project, step, script, code):
    project.judge()
    project.provider.script = script
    project.env["DOCKER_HOST"] = f"unix://{project.folder}/no-engine.sock"
    if step == "key":
        project.env["OPENAI_API_KEY"] = ""
    result = project.hemra("judge", "check", "quality", *(["--sandbox=docker"] if step == "sandbox" else []), code=code)
    assert re.findall(r"^FAILED +(\w+)", result.stdout, re.M) == [step]
    assert result.stdout.startswith("ok      settings")


def test_add_makes_a_working_judge_for_anthropic_and_for_a_server_with_no_key(project):
    project.hemra("judge", "add", "claude", "--provider", "anthropic", "--reads", "artifacts,workspace")
    project.hemra("judge", "add", "own", "--model", "Qwen/Qwen3-8B", "--provider", "openai", "--key", "")
    for name in ("claude", "own"):
        project.hemra("judge", "check", name)
    claude, own = project.provider.requests
    assert claude.path == "/v1/messages"
    assert own.body["model"] == "Qwen/Qwen3-8B" and "authorization" not in own.headers
    assert "exists" in project.hemra("judge", "add", "own", code=2).stderr


def test_export_has_the_documented_keys_and_a_csv_form(project):
    criterion = {"name": "correct", "value": 1.0, "weight": 1.0, "reasoning": "Sound."}
    project.trial(details={"quality": {"criteria": [criterion], "judge": {"model": "openai/gpt-5.5"}}})
    project.judge()
    project.run()
    row = project.export()["quorum__a1"]
    identity = {"run": "strong", "cell": "strong/judged/claude-code", "task": "quorum", "trial": "quorum__a1"}
    assert row.items() >= (identity | {"status": "scored", "cause": None, "rewards": {"reward": 1.0}}).items()
    expected = criterion | {"path": "quality", "models": ["openai/gpt-5.5"], "votes": [], "error": None}
    assert row["dataset_criteria"][0].items() >= expected.items()
    assert row["judges"]["quality"].items() >= {"status": "scored", "cause": None, "score": 1.0, "calls": 1}.items()
    (line,) = csv.DictReader(io.StringIO(project.hemra("export", "strong", "--format", "csv").stdout))
    assert line.items() >= (identity | {"rewards.reward": "1.0", "judges.quality.score": "1.0"}).items()


def test_a_terminal_shows_live_progress(project):
    project.judge()
    for attempt in range(3):
        project.trial(attempt=attempt)
    screen, terminal = pty.openpty()
    seen = bytearray()

    def script(request):
        while request.number == 1 and not re.search(
            rb"1/3 done, 1 judged, 0 failed, 1 call, \$0.0080, time left 0:", seen
        ):
            seen.extend(os.read(screen, 4096))
        return request.verdict()

    project.provider.script = script
    project.env |= {"TERM": "xterm", "COLUMNS": "120"}
    process = project.start("run", project.job, "--judge", "quality", "--concurrency", "1", stderr=terminal)
    process.communicate(timeout=60)
    assert process.returncode == 0 and b"time left" in seen


def test_the_demo_needs_no_key_and_no_docker_and_says_what_it_is(project):
    project.env = {"DOCKER_HOST": f"unix://{project.folder}/no-engine.sock"}
    output = project.hemra("demo").stdout
    assert "scripted stand-in" in output and "95%" in output
    rows = [row for run in ("demo-hasty", "demo-careful") for row in project.export(run).values()]
    # The stand-in never sees a reward, so agreeing with each one shows that it read the evidence.
    assert all(row["judges"]["demo"]["criteria"][0]["value"] == row["rewards"]["reward"] for row in rows)
    assert {row["rewards"]["reward"] for row in rows} == {0, 1}
