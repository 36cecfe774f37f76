"""`run`, `load` and `compare`, in a real Jupyter kernel and outside one."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from hemra import api
from support.graded import Runs, criterion, graded
from support.project import eventually
from support.provider import HANG, by_evidence
from support.trials import write

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def inside(project, monkeypatch):
    """The project's folder and variables, for this process and its kernels."""
    monkeypatch.chdir(project.folder)
    monkeypatch.delenv("HEMRA_STORE", raising=False)
    own = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "IPYTHONDIR": str(project.folder / "ipython")}
    for name, value in (project.env | own).items():
        monkeypatch.setenv(name, value)
    return project


def save_answers(project, agents, tasks=4):
    lines = [
        {"task": f"q{task}", "agent": agent, "output": f"{answer} {task}", "reward": answer != "WRONG"}
        for agent, answer in agents.items()
        for task in range(tasks)
    ]
    write(project.folder / "answers.jsonl", "\n".join(map(json.dumps, lines)))


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_real_kernel(inside, provider):
    shutil.copytree(EXAMPLES / "judges", inside.folder / "judges")
    provider.script = lambda request: request.verdict(good="months adds" in request.text)
    notebook = nbformat.read(EXAMPLES / "compare.ipynb", 4)
    NotebookClient(notebook, timeout=120).execute()
    shown = [
        output.data["text/html"] for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output
    ]
    means, comparison = shown[-2:]
    assert "answers/adhoc/careful" in means and "judges.answer.score" in means
    assert "<table>" in comparison and "careful is better than hasty" in comparison
    assert len(provider.requests) == 16


@pytest.mark.slow
def test_an_interrupted_kernel_keeps_finished_work_and_carries_on(inside, provider):
    inside.judge()
    save_answers(inside, {"bot": "Right"})
    provider.script = lambda request: HANG if request.number == 2 else by_evidence(request)
    code = "from hemra import api; api.run('answers.jsonl', judge='quality', concurrency=1)"
    manager, client = start_new_kernel()
    try:
        asked = client.execute(code, stop_on_error=False)
        eventually(lambda: len(provider.requests) == 3)
        manager.interrupt_kernel()
        # A kernel that was slow to start still owes replies to the client's greetings.
        while (reply := client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != asked:
            assert reply["msg_type"] == "kernel_info_reply"
        assert reply["content"].get("ename") == "KeyboardInterrupt"
        assert Counter(row["judges.quality.score"] for row in api.load("answers")) == {1: 2, None: 2}
        assert client.execute(code, reply=True, timeout=60)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert [row["judges.quality.score"] for row in api.load("answers")] == [1] * 4
    assert len(provider.requests) == 5


def test_a_comparison_is_the_commands_and_shows_names_as_text(inside, capsys):
    save_answers(inside, {"<script>a": "WRONG", "b": "Right", "c": "WRONG"})
    assert [cell.mean_reward for cell in api.run("answers.jsonl", quiet=True).runs[0].cells] == [0, 1, 0]
    assert capsys.readouterr() == ("", "")
    cells = ["answers/adhoc/<script>a", "answers/adhoc/b"]
    compared = api.compare(*cells)
    (expected,) = inside.json("compare", *cells)["rows"]
    assert compared.rows == [{"a_cell": cells[0], "b_cell": cells[1]} | expected | {"models": ""}]
    assert "&lt;script&gt;a" in compared._repr_html_() and "<script" not in compared._repr_html_()
    assert [row["diff"] for row in api.compare(*cells, "answers/adhoc/c").rows] == [-1, -1]


def test_bad_input_raises(inside):
    with pytest.raises(api.InputError, match="does not exist"):
        api.run("missing.jsonl")
    with pytest.raises(api.InputError, match="no run is called"):
        api.load("missing")


def test_rows_are_not_padded_by_the_square_where_each_task_names_its_own_criteria(tmp_path, monkeypatch):
    runs = Runs(tmp_path)
    runs.add("a", [graded(1, *(criterion(f"{task}-{number}", 1) for number in range(5))) for task in range(30)])
    padded = api.load("a", store=runs.store.root)
    monkeypatch.setattr("hemra.api.functions.load._MOST_BLANKS", 0)
    rows = api.load("a", store=runs.store.root)
    assert len(rows[0]) < len(padded[0]) / 10
    assert [{column: row[column] for column in padded[0]} for row in rows] == padded
    assert json.loads(json.dumps(rows)) == rows
    with pytest.raises(KeyError):
        rows[0]["no such column"]


def test_importing_the_api_loads_nothing_heavy():
    code = "import sys, hemra.api; print(sorted({'anyio', 'msgspec', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
