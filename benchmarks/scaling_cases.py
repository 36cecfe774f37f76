"""Rubrics and trials of every kind, for scaling.py. Each function takes 1, or 10 for ten times the input."""

import io
import json
import random
import sqlite3
from contextlib import closing
from typing import NamedTuple

import openpyxl
from PIL import Image
from workload import MODEL

from support.trials import agent, user

TRAJECTORY = "@TRAJECTORY@"
"""Stands for its path, which differs between a sandbox and a verifier."""


class Case(NamedTuple):
    rubric: dict
    reads: str = "workspace"
    files: dict = {}  # noqa: RUF012
    steps: list | None = None
    beside_steps: dict = {}  # noqa: RUF012
    peer: bool = True
    """Whether rewardkit does the same work."""


def prose(size, seed=0):
    chance = random.Random(seed)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(min(size // 6, 2000))]
    lines = [" ".join(chance.choices(words, k=12)) for _ in range(min(size // 50 + 1, 5000))]
    return "\n".join(chance.choices(lines, k=size // 50 + 1))[:size]


def judge(options='files = ["answer.md"]', criteria=2, model=f'judge = "{MODEL}"'):
    asked = "".join(f'[[criterion]]\nname = "c{n}"\ndescription = "Does point {n} hold?"\n' for n in range(criteria))
    return {"rubric.toml": f"[judge]\n{model}\n{options}\n{asked}"}


def checks(times, *lines, head=""):
    body = "".join(f"    {line}\n" for line in lines)
    return {"checks.py": f"import rewardkit as rk\n{head}\nfor n in range({times}):\n{body}"}


def long_story(scale):
    output = prose(900)
    return [user("Go."), *(agent(f"Step {n}.", "bash", {"command": f"cat {n}"}, output) for n in range(450 * scale))]


def many_files(count):
    return {f"src/pkg{n % 40}/part{n % 7}/file{n}.py": f"VALUE = {n}\n" * 5 for n in range(count)}


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def noise(side, seed):
    image = Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side * side))
    return saved(lambda file: image.save(file, "png", compress_level=1))


def workbook(rows):
    book = openpyxl.Workbook()
    for row in range(rows):
        book.active.append([row, f"claim {row}", row * 1.5])
    return saved(book.save)


def database(rows):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table claims (id integer primary key, years)")
        connection.executemany("insert into claims values (?, 6)", zip(range(rows)))
        connection.commit()
        return connection.serialize()


ANSWER = {"answer.md": prose(8000)}


def batched(scale):
    """200 criteria in one call"""
    return Case(judge(criteria=20 * scale), files=ANSWER)


def individual(scale):
    """200 criteria, a call each"""
    return Case(judge('files = ["answer.md"]\nmode = "individual"', 20 * scale), files=ANSWER)


def panel(scale):
    """2 models, 100 samples each"""
    members = f'panel = ["{MODEL}", "openai/gpt-6-luna"]'
    return Case(judge(f'files = ["answer.md"]\nsamples = {10 * scale}', model=members), files=ANSWER, peer=False)


def jev(scale):
    """200 criteria for JEV"""
    return Case(judge(criteria=20 * scale, model='judge = "jev"'), files=ANSWER)


def trajectory(scale):
    """5 MB trajectory, to a model"""
    return Case(judge(f'atif-trajectory = "{TRAJECTORY}"'), "trajectory", steps=long_story(scale))


def calls_on_a_trajectory(scale):
    """200 calls on a 0.5 MB trajectory"""
    rubric = judge(f'atif-trajectory = "{TRAJECTORY}"\nmode = "individual"', 20 * scale)
    return Case(rubric, "trajectory", steps=long_story(1), peer=False)


def short_steps(scale):
    """50,000 short steps, to a model"""
    steps = [user("Go."), *(agent("Next.", "ls", {"page": n}, "a") for n in range(5000 * scale))]
    return Case(judge(f'atif-trajectory = "{TRAJECTORY}"'), "trajectory", steps=steps, peer=False)


def screenshots(scale):
    """100 images in a trajectory"""
    images = {f"images/{n}.png": noise(200, n) for n in range(10 * scale)}
    parts = ({"type": "image", "source": {"media_type": "image/png", "path": path}} for path in images)
    steps = [agent("", "look", result=[part]) for part in parts]
    return Case(judge(f'atif-trajectory = "{TRAJECTORY}"'), "trajectory", steps=steps, beside_steps=images)


def workspace(scale):
    """20,000 files, to a model"""
    return Case(judge('files = ["src"]'), files=many_files(2000 * scale), peer=False)


def artifacts(scale):
    """5,000 artifacts, to a model"""
    return Case(judge('files = ["src"]'), "artifacts", many_files(500 * scale), peer=False)


def large_file(scale):
    """50 MB file, to a model"""
    return Case(judge(), files={"answer.md": prose(5_000_000 * scale)}, peer=False)


def key_prefixes(scale):
    """1 MB of key prefixes, to a model"""
    return Case(judge(), files={"answer.md": "sk-" * 33_333 * scale}, peer=False)


def document(scale):
    """10,000-row workbook, to a model"""
    return Case(judge('files = ["book.xlsx"]'), files={"book.xlsx": workbook(1000 * scale)}, peer=False)


def text_criteria(scale):
    """200 file criteria, 2 MB file"""
    text = prose(200_000 * scale)
    lines = ('rk.file_exists("a")', 'rk.file_contains("a", f"x{n}")', r'rk.file_contains_regex("a", rf"x\d+{n}")')
    lines += ('rk.files_equal("a", "b")', 'rk.file_matches("a", str(n))')
    return Case(checks(4 * scale, *lines), files={"a": text, "b": text})


def data_criteria(scale):
    """200 data criteria, 5,000 rows"""
    rows = 500 * scale
    files = {"a.json": json.dumps({"n": 6, "rows": [{"id": n, "years": 6} for n in range(rows)]})}
    files |= {"a.csv": "id,years\n" + "".join(f"{n},6\n" for n in range(rows))}
    files |= {"a.db": database(rows), "a.xlsx": workbook(rows)}
    lines = ('rk.json_key_equals("a.json", "n", 6)', 'rk.json_path_equals("a.json", f"rows.{n * 99}.years", 6)')
    lines += ('rk.csv_cell_equals("a.csv", n * 99, "years", "6")', 'rk.xlsx_cell_equals("a.xlsx", f"A{n * 99 + 1}", 0)')
    lines += ('rk.sqlite_query_equals("a.db", f"select years from claims where id = {n}", 6)',)
    return Case(checks(4 * scale, *lines), files=files)


def large_data(scale):
    """60 criteria on 300,000 rows"""
    rows = 30_000 * scale
    files = {"a.json": json.dumps([{"id": n, "claim": f"claim {n}"} for n in range(rows)])}
    files["a.csv"] = "id,claim\n" + "".join(f"{n},claim {n}\n" for n in range(rows))
    last = f"({rows - 1} - n)"
    lines = (
        f'rk.json_path_equals("a.json", f"{{{last}}}.id", {last})',
        f'rk.csv_cell_equals("a.csv", {last}, "id", str({last}))',
    )
    return Case(checks(30, *lines), files=files)


def similarity(scale):
    """20 KB diff, 1-megapixel images"""
    text, side = prose(2000 * scale), round(316 * scale**0.5)
    files = {"a": text.replace("the", "a").replace("on", "no"), "a.png": noise(side, 1), "b.png": noise(side, 2)}
    lines = (f'rk.diff_ratio("a", {text!r})', 'rk.image_similarity("a.png", "b.png")')
    return Case(checks(1, *lines, f'rk.image_size_equals("a.png", {side}, {side})'), files=files)


def trajectory_criteria(scale):
    """60 criteria, 5 MB trajectory"""
    calls = ('tool_used("bash", n', 'tool_not_used(f"t{n}"', "turn_count(n * 500 + 1")
    lines = (f'rk.trajectory_{call}, path="{TRAJECTORY}")' for call in calls)
    return Case(checks(2 * scale, *lines), "trajectory", steps=long_story(scale))


def code(scale):
    """200 commands, 200 custom criteria"""
    head = "@rk.criterion\ndef has_words(workspace, n):\n    return len((workspace / 'answer.md').read_text()) > n"
    lines = ('rk.command_succeeds(f"test {n} -ge 0")', 'rk.command_output_contains("cat answer.md", str(n))')
    return Case(checks(10 * scale, *lines, "rk.has_words(n)", "rk.has_words(-n)", head=head), files=ANSWER)


def isolated(scale):
    """an isolated command, 20,000 files"""
    rubric = checks(1, 'rk.command_succeeds("rm -r src/pkg1", isolated=True)')
    return Case(rubric, files=many_files(2000 * scale), peer=False)


_MANY_CALLS = (batched, individual, panel, jev, calls_on_a_trajectory)
_MUCH_EVIDENCE = (trajectory, short_steps, screenshots, workspace, artifacts, large_file, key_prefixes, document)
_IN_PYTHON = (text_criteria, data_criteria, large_data, similarity, trajectory_criteria, code, isolated)
CASES = {case.__name__: case for case in (*_MANY_CALLS, *_MUCH_EVIDENCE, *_IN_PYTHON)}
