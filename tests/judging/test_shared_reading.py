"""A trial is read once for all its judges, and each is shown exactly what it would be shown alone."""

import shutil

import pytest

from hemra.rubric.content.host_steps import STAND_IN
from support.generated import jev_reply
from support.provider import KEY
from support.trials import agent, trajectory, user, write

TOKEN = "ghp_" + "aB3dE6" * 6


def test_judges_that_share_a_trial_are_shown_what_each_is_shown_alone(project, samples):
    for name in ("claude-code-v17", "fixture-embedded-subagents", "fixture-multimodal"):
        shutil.copy(samples / f"trajectories/{name}.json", project.trial(name) / "agent/trajectory.json")
    project.trial("secret", steps=[user("Log in."), agent("Done ✓", "bash", {"command": "env"}, f"T={TOKEN}")])
    write(project.trial("broken") / "agent/trajectory.json", "{")
    project.judge("steps", reads=["trajectory"])
    project.judge("all", reads=["instruction", "output", "trajectory"])
    project.judge("file", reads=["trajectory"], options='files = ["/logs/agent/trajectory.json"]')
    judges = ["--judge=steps", "--judge=all", "--judge=file"]

    def judged(*commands):
        shutil.rmtree(project.store, ignore_errors=True)
        project.provider.requests.clear()
        for command in commands:
            project.start("run", project.job, "--sandbox=local", *command).communicate()
        statuses = {
            name: {judge: one["status"] for judge, one in row["judges"].items()}
            for name, row in project.export().items()
        }
        return sorted(request.text for request in project.provider.requests), statuses

    prompts, statuses = judged(judges)
    assert (prompts, statuses) == judged(*([judge] for judge in judges))
    assert len(prompts) == 12 and not any(TOKEN in prompt for prompt in prompts)
    assert set(statuses["broken__a1"].values()) == {"skipped"}


def test_every_judge_notices_a_change_to_a_file_that_another_one_read(project):
    folder = project.trial()
    write(folder / "agent/trajectory.json", trajectory(user("Go."), continued_trajectory_ref="more/next.json"))
    for name in ("first", "second"):
        project.judge(name, reads=["trajectory"])
    for ending in ("It works.", "It is still broken."):
        write(folder / "agent/more/next.json", trajectory(agent(ending)))
        project.run("--judge=second", "--sandbox=local", judge="first")
        assert sum(ending in request.text for request in project.provider.requests) == 2


@pytest.mark.parametrize("kind", ["local", "restricted", pytest.param("docker", marks=pytest.mark.docker)])
def test_a_sandbox_that_refers_to_the_shared_text_can_still_quote_it_count_it_and_give_it_to_jev(project, kind):
    log = "".join(f"line {number} ✓\n" for number in range(6000))
    project.trial(steps=[user("Go."), agent("Done.", "bash", {"command": "cat log"}, log)])
    project.judge("quotes", reads=["trajectory", "output"])
    project.judge("counts", reads=["trajectory"], model="openai/small")
    folder = project.judge("jev", reads=["trajectory"], model="typesafe/jev")
    write(folder / "rubric.toml", '[judge]\njudge = "jev"\n[[criterion]]\nname = "done"\ndescription = "Is it done?"')
    project.env |= {"TYPESAFE_API_KEY": KEY, "TYPESAFE_BASE_URL": project.provider.origin}

    def script(request):
        if "state" in request.body:
            return jev_reply(request, lambda _: float(log in request.body["state"]))
        cited = {"citations": [{"step": 2, "quote": "line 77 ✓"}]}
        response = request.completion({name: one | cited for name, one in request.verdict().items()})
        if request.body["model"] == "small" and log in request.text:
            response.body["usage"]["prompt_tokens"] = 4096  # This server has silently read only one window.
        return response

    project.provider.script = script
    project.run("--judge=counts", "--judge=jev", f"--sandbox={kind}", judge="quotes")
    judges = project.export()["quorum__a1"]["judges"]
    assert [judges[name]["score"] for name in ("quotes", "counts", "jev")] == [1, 1, 1]
    assert judges["quotes"]["calls"] == 1 and judges["counts"]["calls"] > 2
    assert [one["found"] for one in judges["quotes"]["criteria"][0]["citations"]] == [True]


CITATIONS = {
    "none": [],
    "in their steps": [{"step": 3, "quote": "output 3 "}, {"step": 5, "quote": "Try 5."}],
    "in another step": [{"step": 3, "quote": "output 3 "}, {"step": 3, "quote": "Try 5."}],
    "nowhere": [{"step": 3, "quote": "never said"}, {"step": 999, "quote": "Try"}],
    "by a path": [{"path": "output.md", "quote": "All done."}, {"path": "trajectory.json", "quote": "output"}],
}


@pytest.mark.parametrize("options", ["", "max_part_chars = 4000", 'mode = "individual"\nsamples = 2'])
def test_a_judge_whose_steps_stay_on_the_host_gives_the_verdict_that_it_gives_alone(project, options):
    steps = [agent(f"Try {number}.", "bash", {}, f"output {number} " * 60) for number in range(2, 12)]
    for number, name in enumerate(CITATIONS):
        project.trial(f"task-{number}", steps=[user(f"Cite {name}."), *steps, agent("All done.")])
    with_gap = agent("", "task", {}, "done", subagent_trajectory_ref=[{"trajectory_path": "lost.json"}])
    project.trial("gap", steps=[user("Cite in their steps."), *steps, with_gap, agent("All done.")])
    project.trial("no-work", steps=[user("Cite nowhere. " * 200)])
    project.judge("first", reads=["trajectory", "output"], options=options)
    project.judge("second", reads=["trajectory"])

    def script(request):
        citations = next((cited for name, cited in CITATIONS.items() if f"Cite {name}." in request.text), [])
        return {name: one | {"citations": citations} for name, one in request.verdict().items()}

    def judged(*others):
        shutil.rmtree(project.store, ignore_errors=True)
        project.run("--sandbox=local", *others, judge="first")
        return {
            name: [row["judges"]["first"][key] for key in ("status", "criteria", "evidence", "calls")]
            for name, row in project.export().items()
        }

    project.provider.script = script
    shared = judged("--judge=second")
    assert shared == judged()
    moved = shared["task-2__a1"][1][0]["citations"]
    assert {(one["step"], one["found"]) for one in moved} == {(3, True), (5, True)}
    assert not any(STAND_IN.heading in request.text for request in project.provider.requests)
