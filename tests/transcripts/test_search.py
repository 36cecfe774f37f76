"""Searching transcripts and reasoning across runs."""

import json
import os
import random
import shutil
import sys

import msgspec
import pytest

from hemra import api
from hemra.analysis.runs.catalog import Catalog
from hemra.common.errors import InputError
from hemra.common.find_text import folded
from hemra.report.transcript import search as searching
from hemra.report.transcript.indexing import outdated
from hemra.store.pruning.runs import prune_run
from hemra.store.search.index import open_search_index
from hemra.store.search.quick_match import QuickMatch
from hemra.store.search.signature import Probe, signature
from support.graded import Runs, criterion, graded
from support.trials import agent, trajectory, user, write, write_trial

CODE = 'if x["k"] != "a\\tb":\n    rm("C:\\\\tmp")'
SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
STEPS = [
    user("Почини ТЕСТЫ в İstanbul, 5 \N{KELVIN SIGN}, ΟΔΟΣΗΜΑ, 数据库连接失败 🙂"),
    agent("", "write_file", {"path": "/app/src/io_utils.py", "edits": [{"text": CODE}]}, "100% done; DROP TABLE t; --"),
    agent(f'I said "NEAR(a b)" OR *, with {SECRET} \x1b[31m'),
]


@pytest.fixture
def runs(tmp_path):
    runs = Runs(tmp_path)
    runs.add("a", {"odd": graded(0, criterion("tidy", 0, reasoning="It left a MESS."), steps=STEPS), "plain": 1})
    runs.add("b", {"odd": graded(1, answer="No mess here."), "plain": 1})
    return runs


def places(runs, *arguments, **options):
    hits = api.search(*arguments, store=runs.store.root, **options)
    return [(hit["run"], hit["task"], hit["criterion"] or hit["step"]) for hit in hits]


def test_any_script_code_and_paths_are_found_and_a_query_stays_text(runs):
    found = {
        1: ["тесты", "istanbul", "5 k", "ΟΔΟΣ", "连接", "库", "🙂"],
        2: [CODE, '["k"] !=', "src/io_ut", "write_file", "%", "100% DONE", "; DROP TABLE t; --"],
        3: ['"NEAR(a b)" OR *', "*", "[redacted"],
    }
    for step, texts in found.items():
        for text in texts:
            assert places(runs, text) == [("a", "odd", step)], text
    for text in ["io%utils", "i_ utils", ".*", "mess OR said", "\0", "\udc80", SECRET, SECRET[4:20]]:
        assert places(runs, text) == [], ascii(text)


def test_a_letter_with_two_small_forms_is_found_by_either_and_by_its_capital(runs):
    written = ["\u0131ş\u0131k", "DIŞARI", "5 \N{MICRO SIGN}s", "Wa\u017f\u017fer"]
    runs.add("c", [{"answer": ", ".join(written)}])
    for text, match in zip(["IŞIK", "d\u0131şar\u0131", "5 \u03bcS", "wasser"], written, strict=True):
        assert [hit["match"] for hit in api.search(text, "c", store=runs.store.root)] == [match]


def test_every_stage_of_a_search_ignores_the_case_of_every_letter():
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    cased = {
        letter: fold
        for letter, fold in zip(everything, folded(everything), strict=True)
        if not letter == fold == letter.upper() == letter.casefold()
    }
    by_capital = {}
    for letter, fold in cased.items():
        assert folded(letter) == folded(fold) == fold == by_capital.setdefault(letter.upper(), fold), ascii(letter)
        forms = (letter.lower(), letter.upper(), letter.title(), letter.casefold())
        assert {folded(form) for form in forms if len(form) == 1} <= {fold}, ascii(letter)
    letters, folds = "".join(cased), "".join(cased.values())
    assert Probe(folds).may_be_in(signature(letters, 40_000))
    for start in range(0, len(letters), 50):
        assert QuickMatch(folds[start : start + 50]).may_be_in(msgspec.json.encode(letters[start : start + 50]))


def test_reasoning_is_searched_across_runs_and_filters_apply(runs):
    assert places(runs, "mess") == [("a", "odd", "tidy"), ("b", "odd", 2)]
    assert places(runs, "mess", "b") == places(runs, "mess", where="reward=1") == [("b", "odd", 2)]
    assert places(runs, "mess", limit=1) == [("a", "odd", "tidy")]
    for arguments, problem in [((" ",), "no text"), (("x" * 1001,), "limit of 1,000"), (("x", "c"), "'c'")]:
        with pytest.raises(InputError, match=problem):
            places(runs, *arguments)


def test_the_index_is_built_on_demand_and_only_what_changed_is_read(runs):
    assert not list(runs.store.root.rglob("search*"))
    indexed = []

    def search(text, **options):
        indexed.clear()
        options = searching.SearchOptions(["a"], progress=lambda *step: indexed.append(step), **options)
        with Catalog(runs.store) as catalog:
            return searching.search(catalog, text, options)

    stopped = search("the", indexing_seconds=0)
    assert stopped.not_indexed == 1 and "Not searched yet: 1 trial" in stopped.notes[1]
    assert search("the").not_indexed == 0 and indexed == [("a", 1, 1)]
    assert search("the", limit=1).more is False and not indexed
    write_trial(runs.folder / "jobs/a", "new", answer="A zebra.")
    write(runs.folder / "jobs/a/plain__a1/agent/trajectory.json", trajectory(agent("Another zebra.")))
    runs.read("a")
    assert [hit.task for hit in search("zebra").hits] == ["new", "plain"] and len(indexed) == 2
    assert search("zebra", limit=1).more
    shutil.rmtree(runs.folder / "jobs/a")
    assert search("zebra").without_transcript == 3


def test_text_is_found_in_every_step_of_a_long_transcript(runs):
    runs.add("long", [{"steps": [agent(f"{'filler ' * 1500} needle {number}.") for number in range(1, 41)]}])
    assert [step for _, _, step in places(runs, "needle")] == list(range(1, 41))
    assert places(runs, "needle 40.") == [("long", "task-00", 40)]


def test_a_damaged_index_is_built_again(runs):
    before = places(runs, "mess")
    for index in runs.store.root.glob("runs/a/search*.sqlite"):
        index.write_bytes(b"damaged" * 1000)
    assert places(runs, "mess") == before


def test_a_filter_never_rules_out_text_that_is_there_and_rules_out_most_that_is_not():
    chance = random.Random(1)
    text = "".join(chance.choices("abcdefgh ΣİяK中🙂\n", k=40_000))
    bits = signature(text, 40_000)
    boundary = 1 << 15
    for start in (*chance.sample(range(len(text)), 200), *range(boundary - 20, boundary + 5)):
        assert Probe(text[start : start + chance.randint(1, 30)]).may_be_in(bits)
    for letters, length in [("qrstuvwxyz", 3), ("abcdefgh ", 12)]:
        absent = ("".join(chance.choices(letters, k=length)) for _ in range(200))
        assert sum(Probe(one).may_be_in(bits) for one in absent) < 10


def test_the_index_keeps_no_second_copy_of_a_transcript(runs):
    chance = random.Random(1)
    steps = [agent("", "bash", {"command": "cat x"}, f'"{chance.randbytes(2000).hex()}"\n' * 2) for _ in range(100)]
    runs.add("long", [{"steps": steps}])
    assert places(runs, steps[70]["observation"]["results"][0]["content"][-30:]) == [("long", "task-00", 71)]
    (index,) = runs.store.root.glob("runs/long/search*")
    (file,) = runs.folder.glob("jobs/long/*/agent/trajectory.json")
    assert index.stat().st_size < 0.2 * file.stat().st_size


def test_a_file_that_changes_with_the_same_size_and_time_gives_no_stale_hit(runs):
    runs.add("c", [{"answer": f"A zebra, {'and a horse ' * 20}."}])
    assert places(runs, "zebra") == [("c", "task-00", 2)]
    (file,) = runs.folder.glob("jobs/c/*/agent/trajectory.json")
    before = file.stat()
    file.write_text(file.read_text().replace("zebra", "tiger"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert places(runs, "tiger") == [("c", "task-00", 2)]
    assert places(runs, "zebra") == []


def test_a_subagents_file_that_arrives_after_a_search_is_searched(runs):
    step = agent("", "task", {}, "done", subagent_trajectory_ref=[{"trajectory_path": "child.json"}])
    runs.add("c", [{"steps": [step]}])
    assert places(runs, "zebra") == []
    (folder,) = runs.folder.glob("jobs/c/*/agent")
    write(folder / "child.json", trajectory(agent("A zebra.")))
    assert places(runs, "zebra") == [("c", "task-00", 2)]


def session(text):
    message = {"role": "user", "content": text}
    return json.dumps({"type": "user", "sessionId": "s", "uuid": text, "parentUuid": None, "message": message}) + "\n"


def linking_to(path):
    return trajectory(agent("", "task", {}, "done", subagent_trajectory_ref=[{"trajectory_path": path}]))


def test_a_change_to_any_file_of_a_transcript_is_searched_and_other_files_cost_nothing(runs):
    zebra, tiger = trajectory(agent("A zebra.")), trajectory(agent("A tiger."))
    main, sessions = "agent/trajectory.json", "agent/sessions/projects/app"
    log = f"{sessions}/\udcff.jsonl"
    before_and_after = {
        "continued": ({main: trajectory(user("Go."), continued_trajectory_ref="b.json")}, "agent/b.json", zebra, tiger),
        "late": ({main: linking_to("sub/b.json"), "agent/sub/a.json": zebra}, "agent/sub/b.json", None, tiger),
        "new-session": ({log: session("Go.")}, f"{sessions}/{SECRET}.jsonl", None, session("A tiger.")),
        "session": ({}, log, session("A zebra."), session("A tiger.")),
        "step": ({}, f"steps/one/{main}", zebra, tiger),
        "subagent": ({main: linking_to("b.json")}, "agent/b.json", zebra, tiger),
        "unnamable": ({main: linking_to("\0")}, "agent/notes.txt", None, "A tiger."),
    }
    job = runs.folder / "jobs/c"
    for task, (files, changing, before, _) in before_and_after.items():
        folder = write_trial(job, task, step_results=[{"step_name": "one"}] if task == "step" else None)
        (folder / main).unlink()
        for name, content in (files | {changing: before}).items():
            if content:
                write(folder / name, content)
    runs.read("c")
    assert [task for _, task, _ in places(runs, "zebra", "c")] == ["continued", "session", "step", "subagent"]
    for task, (_, changing, _, after) in before_and_after.items():
        write(job / f"{task}__a1" / changing, after)
    with Catalog(runs.store) as catalog, open_search_index(catalog["c"].run) as index:
        assert len(outdated(catalog["c"], index)) == 6
        assert [task for _, task, _ in places(runs, "tiger", "c")] == list(before_and_after)[:6]
        assert places(runs, "zebra", "c") == [] and not outdated(catalog["c"], index)
        assert SECRET not in repr(index.stamps())


def test_a_trajectory_that_is_not_the_one_indexed_is_read_again(runs, monkeypatch):
    assert places(runs, "src/io_ut") == [("a", "odd", 2)]
    monkeypatch.setattr(searching, "base_of", lambda *_: b"The file changed while it was being searched.")
    assert places(runs, "src/io_ut") == [("a", "odd", 2)]


def test_pruning_deletes_the_index_and_a_search_then_finds_only_what_was_kept(runs):
    assert places(runs, "тесты") == [("a", "odd", 1)]
    write_trial(runs.folder / "jobs/a", "odd", answer="A zebra.")
    runs.read("a")
    prune_run(runs.store, "a")
    assert not list(runs.store.root.glob("runs/a/search*"))
    assert places(runs, "тесты") == [] and places(runs, "zebra") == [("a", "odd", 2)]


def test_the_command_searches_a_judges_reasoning_and_a_transcript_that_only_the_store_has(project):
    project.trial(steps=STEPS)
    project.judge(reads=("trajectory",))
    project.run()
    assert project.json("search", "scripted")["hits"][0]["judge"] == "quality"
    shutil.rmtree(project.job)
    out = project.hemra("search", "--where", "quality.score=1", "--", "[31m").stdout
    assert "step 3: " in out and "&step=3#step-3" in out and "\\x1b" in out and "\x1b" not in out
