"""Verdicts are reused while the engine's version stays the same, so a changed prompt needs a new version."""

import hashlib
import json
import re

import msgspec

from hemra.common.sandbox_paths import EVIDENCE_PATHS
from hemra.common.sandbox_protocol import EvidenceManifest
from hemra.formats.engine_version import ENGINE_VERSION
from hemra.formats.rewardkit.loading import load_rubric
from hemra.rubric.content.read_file import ContentBlock
from hemra.rubric.content.truncate import OVER_RATE, OVER_WINDOW, fit
from hemra.rubric.context import AgentAccess, GradingContext
from hemra.rubric.engine import grade
from hemra.rubric.llm.ask import _PADDING
from hemra.rubric.llm.findings import ON_ALL_FINDINGS, ON_SOME_FINDINGS
from hemra.rubric.llm.jev import build_questions
from support.provider import error
from support.trials import agent, trajectory, user, write

# Never change the hash of a version that has been released.
PROMPT_HASHES = {
    2: "ea87e454dfc0a736",
}

CRITERIA = """
[[criterion]]
name = "correct"
description = "Is it correct?"

[[criterion]]
name = "clear"
description = "How clear is it?"
type = "likert"

[[criterion]]
name = "share"
description = "How much is done?"
type = "numeric"
min = 0
max = 2.5

[[criterion]]
name = "depth"
description = "How deep is it?"
type = "rubric"
levels = ["shallow", "deep"]
"""
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
FILES = {
    "main.py": "print(6)\n",
    "plot.png": PNG,
    "data.bin": b"\0\1\2",
    "archive.zip": b"PK\3\4",
    "node_modules/a.js": "",
}
STEPS = [
    {"source": "system", "message": "Be brief."},
    user([{"type": "text", "text": "Add them."}, {"type": "image", "source": {"path": "sum.png"}}, {"type": "audio"}]),
    user("Add them.") | {"is_copied_context": True},
    agent("I will look.", "bash", {"command": "ls"}, "main.py") | {"reasoning_content": "First the files."},
    agent("", "bash", {"command": "true"}, "", extra={"exit_code": 0}),
    agent("", "bash", {"command": "sleep 9"}) | {"extra": {"is_sidechain": True, "plan": "Wait."}},
    agent("", "task", subagent_trajectory_ref=[{"trajectory_id": "helper"}, {"trajectory_id": "lost"}]),
    agent("", "bash", result="Late.", source_call_id="c0"),
    agent("", "bash", {"command": "yes"}, f"{'y ' * 100}y\n\n[stdout]\n{'y ' * 100}y"),
    agent("API Error: overloaded") | {"model_name": "<synthetic>"},
    agent("The answer is 6."),
]
SUBAGENTS = [trajectory(agent("It is 6."), trajectory_id="helper"), trajectory(agent("Nobody called me."))]


def rubric(options):
    return f"[judge]\n{options}\n{CRITERIA}"


def model_prompts(project):
    """The requests of a real run. Its sandbox gives the evidence the same paths on every machine."""
    trial = project.trial(files=FILES | {"long.txt": "word " * 4000})
    write(trial / "agent/trajectory.json", trajectory(*STEPS, subagent_trajectories=SUBAGENTS))
    write(trial / "agent/sum.png", PNG)
    reads = ["instruction", "output", "trajectory", "workspace"]
    folder = project.judge(reads=reads, criteria=CRITERIA, options='guard = "flag"')
    named = 'files = ["main.py", "missing.py"]\nreference = "/tests/solution.txt"\nprompt_template = "role.md"'
    write(folder / "named.toml", rubric(f'judge = "openai/gpt-5.5"\nmode = "individual"\n{named}'))
    write(folder / "solution.txt", "6")
    write(folder / "role.md", "You are strict. {criteria}")

    # The provider refuses the whole of long.txt, so the prompts for parts are sent too.
    too_long = error(400, "This model's maximum context length is 8192 tokens.", "context_length_exceeded")
    project.provider.script = lambda request: too_long if "word " * 4000 in request.text else request.verdict()
    project.run("--sandbox", "local")
    return sorted({f"{request.text}\n{json.dumps(request.schema)}" for request in project.provider.requests})


def agent_prompts(folder):
    """What each agent's CLI is given. A script in place of the CLI prints its prompt and its schema."""
    script = """#!/bin/sh
cat; echo
for argument; do
    case $argument in
        --json-schema=*) printf %s "${argument#*=}";;
        --output-schema=*) cat "${argument#*=}";;
    esac
done
"""
    program = write(folder / "cli", script)
    program.chmod(0o755)
    access = AgentAccess(str(program), {"PATH": "/usr/bin:/bin", "ANTHROPIC_API_KEY": "unused"})
    workspace = write(folder / "app/main.py", "").parent
    write(folder / "tests/role.md", "You are strict. {criteria}")
    named = 'files = ["main.py"]\nreference = "main.py"\nprompt_template = "role.md"'
    write(folder / "tests/claude.toml", rubric('judge = "claude-code"\nguard = "flag"\nfiles = ["notes.md"]'))
    write(folder / "tests/codex.toml", rubric(f'judge = "codex"\n{named}'))
    manifest = EvidenceManifest(
        declared=[str(workspace), *(path for kind, path in EVIDENCE_PATHS.items() if kind != "workspace")],
        notes={EVIDENCE_PATHS["output"]: "a note"},
        left_out={f"/gap/{number}": "a reason" for number in range(51)},
    )
    context = GradingContext(str(folder / "tests"), str(workspace), manifest, {}, None, lambda _: access)
    prompts = []
    for judge in (root := load_rubric(folder / "tests", {})).model_judges:
        # The script gives no verdict, so each judge is graded alone. Codex gets a copy of the workspace.
        judge.settings.isolated = judge.settings.judge == "codex"
        (result,) = grade(msgspec.structs.replace(root, inputs=[judge]), context).values()
        text = result.responses[0].logs[0].decode().replace(str(folder), "")
        prompts.append(re.sub(r"\S*/hemra-isolated-\w+", "/copy", text))
    return prompts


def rare_prompts(criteria):
    """Text that only some providers, or very large evidence, lead to."""
    blocks = [ContentBlock(name, name, "text " * 200) for name in "abcdef"]
    dropped = [json.dumps(fit(blocks, 1500, reason).parts) for reason in (OVER_WINDOW, OVER_RATE)]
    return [*dropped, build_questions("jev", "evidence", criteria).decode(), _PADDING, ON_SOME_FINDINGS]


def test_a_changed_prompt_needs_a_new_engine_version(project, tmp_path):
    prompts = [*model_prompts(project), *agent_prompts(tmp_path / "agents")]
    assert all("Is it correct?" in prompt and '"additionalProperties"' in prompt for prompt in prompts[-2:])
    assert any(ON_ALL_FINDINGS in prompt for prompt in prompts)
    criteria = load_rubric(tmp_path / "agents/tests", {}).model_judges[0].criteria
    text = "\n\n========\n\n".join([*prompts, *rare_prompts(criteria)])

    found = hashlib.sha256(text.encode()).hexdigest()[:16]
    assert found == PROMPT_HASHES.get(ENGINE_VERSION), f"""
What models are sent differs from what is recorded for engine version {ENGINE_VERSION}.
The prompts are in {write(tmp_path / "prompts.txt", text)}. If the change is not intended, undo it. Otherwise:
- If no release has version {ENGINE_VERSION} yet, set its line in PROMPT_HASHES to    {ENGINE_VERSION}: "{found}",
- If one has, raise ENGINE_VERSION in formats/engine_version.py and add the line    {ENGINE_VERSION + 1}: "{found}",
  Say in the changelog that stored verdicts will be judged again.
"""
