"""A run is summed up, compared and reported a part at a time."""

import tracemalloc

import msgspec
import pytest
from pytest import approx

from hemra.api import comparing, reporting, results
from hemra.formats.errors import HemraError
from hemra.report.comparison import Question
from hemra.report.export import export_trials
from hemra.report.overview import overview
from hemra.report.table import parts
from hemra.report.tables import Tables
from hemra.store.folder import Store
from support.stores import JUDGE, write_untidy_run
from support.trials import write_trial

QUESTIONS = (Question(), Question(criteria=True), Question(JUDGE))


def use_parts_of(monkeypatch, trials):
    monkeypatch.setattr("hemra.report.table._part_size", lambda outline: trials)


def leaves(value, path=""):
    if not isinstance(value, dict | list | tuple):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    found = (leaves(item, f"{path}.{name}") for name, item in items if name != "example_task")
    return {name: leaf for own in found for name, leaf in own.items()}


def all_figures(store):
    with Tables(store) as tables:
        shown = overview([tables["a"], tables["b"]], [])
        exported = list(export_trials("a", tables["a"].run))
    sections = [shown.tasks, *shown.judges]
    figures = {
        "summary": results.summary(store, "a"),
        "export": exported,
        "criteria": [section.criteria for section in sections],
        "profiles": [profile._replace(criteria=None) for section in sections for profile in section.profiles],
        "compared": [comparing.compare(store, "a", "b", question) for question in QUESTIONS],
        "ranked": [comparing.rank(store, "abc", question) for question in QUESTIONS],
    }
    return leaves(msgspec.to_builtins(figures))


@pytest.mark.parametrize("seed", range(10))
def test_no_figure_depends_on_where_a_run_is_parted(tmp_path, monkeypatch, seed):
    store = Store(tmp_path)
    for name in "abc":
        write_untidy_run(store, name, seed, tasks=14)
    whole = all_figures(store)
    use_parts_of(monkeypatch, 1 + seed % 4)
    assert all_figures(store) == approx(whole)
    assert any(name.endswith(".p") and value for name, value in whole.items())


def test_the_memory_of_a_summary_and_a_report_does_not_grow_with_the_trials(tmp_path, monkeypatch):
    use_parts_of(monkeypatch, 50)
    monkeypatch.setattr("hemra.report.calibration._SAMPLED", 50)

    def peak(tasks):
        store = Store(tmp_path / str(tasks))
        for name in "ab":
            write_untidy_run(store, name, 1, tasks, has_own_criteria=False)
            store.open(name).close()
        tracemalloc.start()
        try:
            assert results.summary(store, "a").cells[0].trials > tasks
            reporting.write_report(store, "ab")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)  # Imports and templates.
    assert peak(900) < 1.25 * peak(150)


def test_tasks_that_only_end_alike_are_parted_like_any_others(runs, monkeypatch):
    for number in range(6):
        write_trial(runs.folder / "jobs/a", f"question-{number}/answer", number)
    runs.read("a")
    use_parts_of(monkeypatch, 2)
    with Tables(runs.store) as tables:
        assert max(len(table) for (table,) in parts(tables["a"].cells)) == 2


def test_a_temporary_folder_that_cannot_be_written_is_named_as_the_cause(tmp_path, monkeypatch):
    store = Store(tmp_path)
    for name in "ab":
        write_untidy_run(store, name, 1, tasks=10)
    use_parts_of(monkeypatch, 3)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(HemraError, match="set TMPDIR"):
        comparing.compare(store, "a", "b")
