"""Reading the evidence back from a stored prompt."""

from hemra.common.secrets.redaction import Redactor
from hemra.report.transcript.judge_view import JudgeView
from hemra.report.transcript.load import load_transcript
from hemra.sandbox.evidence.recorded_prompts import sent_evidence
from hemra.store.store import Store
from support.trials import agent, user


def test_every_section_is_read_back_exactly_when_the_marker_changes(project):
    answer = "A long answer. " * 200
    project.trial(steps=[user("Do it."), agent(answer)])
    project.judge(reads=("trajectory", "instruction", "output"))
    project.run()
    assert "From here on the marker is" in project.provider.requests[0].text
    with Store(project.store).open("strong") as run:
        (trial,) = run.each_trial()
        sections, _ = sent_evidence(run, run.judgment(run.latest(run.judges()["quality"], trial.id)))
    assert [section.text.strip(" ") for section in sections] == ["", *["Do it.", answer.strip()] * 2]


def test_no_cut_is_marked_where_the_steps_now_read_differently_from_the_prompts(project):
    output = "tok-4f9a8b7c6d " + "".join(f"row {number} " for number in range(30_000))
    project.trial(steps=[user("Do it."), agent("Go.", "cat", {}, output), agent("Done.")])
    project.judge(reads=("trajectory",), options="max_part_chars = 2000")
    project.run()
    with Store(project.store).open("strong") as run:
        (trial,) = run.each_trial()
        judgment = run.judgment(run.latest(run.judges()["quality"], trial.id))

        def marked(redactor):
            transcript = load_transcript(run, trial, redactor, judgment)
            view = JudgeView(run, judgment, transcript)
            spans = [span for step in transcript.steps for entry in step.entries for span in view.unseen(step, entry)]
            return view.extent, sum(stop - start for start, stop in spans)

        assert marked(Redactor()) == ("cut", judgment.evidence[0].cut_chars)
        assert marked(Redactor(["tok-4f9a8b7c6d"])) == ("cut_unmatched", 0)
