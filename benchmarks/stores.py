"""Large stores of several shapes, written straight to their logs. Scores and labels are synthetic."""

import hashlib
import json
import random
from typing import NamedTuple

from workload import MODEL, answer, write

from hemra.analysis.calibration import label_sample
from hemra.analysis.runs.catalog import Catalog
from hemra.common.sandbox_paths import EVIDENCE_PATHS
from hemra.common.verdicts import CriterionResult, EvidenceItem, Failed, Scored
from hemra.formats.providers.dialects.chat import ChatDialect
from hemra.formats.providers.dialects.interface import RequestOptions
from hemra.formats.providers.usage import Usage
from hemra.formats.rewardkit.schema import Criterion
from hemra.formats.rewardkit.tree import Scale
from hemra.report.dashboard.pages import labelling
from hemra.rubric.llm.prompt import build_prompt
from hemra.rubric.llm.render_evidence import render_evidence
from hemra.rubric.llm.reply_shape import reply_shape
from hemra.store.log import LogAppender
from hemra.store.records import CallEnded, Caller, CallStarted, JudgeApplied, Judgment, StoredDocument, Trial, blob
from support.trials import agent, manifest_entry, trajectory

JUDGE = "quality"

_REASONING = answer(0)[:300]
_YES_OR_NO = (("No", 0.0), ("Yes", 1.0))


class Shape(NamedTuple):
    """The size and the contents of a generated store."""

    tasks: int
    attempts: int = 1
    runs: int = 2
    criteria: int = 5
    """For each trial, both of the dataset's judge and of a HEMRA judge."""
    is_per_task: bool = False
    """Whether each task has criteria of its own."""
    trajectory_bytes: int = 0
    files: int = 0
    judges: tuple[str, ...] = (JUDGE,)

    def described(self, task):
        own = f" in task {task}" if self.is_per_task else ""
        return {f"criterion-{number}": f"Does it meet point {number}{own}?" for number in range(self.criteria)}


def run_name(number):
    return f"run-{number:03}"


def write_store(store, shape):
    """One judgment in a hundred has failed, and 30 tasks of the first two runs are labelled."""
    evidence = _Evidence(store.root.parent / "trial", shape)
    rubrics = map(shape.described, range(shape.tasks if shape.is_per_task else 1))
    scales = [Scale(name, description, _YES_OR_NO) for rubric in rubrics for name, description in rubric.items()]
    judge = {"fingerprint": "0", "description": "", "reads": ["output"], "models": [MODEL], "score_range": (0, 1)}
    judges = [JudgeApplied(name=name, **judge, datasets=None, scales=scales) for name in shape.judges]
    for number in range(shape.runs):
        chance, log = random.Random(number), LogAppender(store.log_path(run_name(number)))
        log.append([*judges, *evidence.blobs])
        for task in range(shape.tasks):
            for attempt in range(shape.attempts):
                log.append(_records(shape, evidence, task, attempt, 0.6 + 0.02 * (number % 8), chance))
        log.close()
        store.open(run_name(number)).close()
    with Catalog(store) as catalog:
        draw = label_sample.start_draw(catalog, [run_name(0), run_name(1)], JUDGE)
        for step in range(min(60, len(draw.steps) - 2)):
            questions = labelling.label_item(catalog, draw, step).questions
            form = {f"answer-{asked.field}": chance.choice(["0.0", "1.0"]) for asked in questions}
            labelling.save_labels(catalog, draw, step, "synthetic", form)


class _Evidence:
    """What every trial of a store gave its judge."""

    def __init__(self, folder, shape):
        calls = [agent("", "shell", {"cmd": "cat notes"}, answer(0)[:1000])] * (shape.trajectory_bytes // 1200)
        self.folder, self.output = folder, blob(answer(0).encode())
        documents = {EVIDENCE_PATHS["output"]: self.output}
        sections = [("the agent's last message", answer(0))]
        if calls:
            documents[EVIDENCE_PATHS["trajectory"]] = blob(json.dumps(trajectory(*calls)).encode())
            sections += ((f"step {number}: result", answer(0)[:1000]) for number in range(len(calls)))
        criteria = [Criterion(name="good", description="Is it good?")]
        prompt = build_prompt(render_evidence(sections), criteria, None, reply_shape(criteria, MODEL))
        self.request = blob(ChatDialect().build_request(MODEL, prompt, RequestOptions(8000)))
        self.blobs = [*documents.values(), self.request]
        self.items = [EvidenceItem(at, "shown", None, len(d.data), None, d.sha256) for at, d in documents.items()]
        write(folder / "artifacts/manifest.json", [manifest_entry("/app")])
        for number in range(shape.files):
            path, data = f"/app/part-{number // 100}/{number}.py", f"value = {number}\n".encode()
            write(folder / f"artifacts{path}", data)
            sha256 = hashlib.sha256(data).hexdigest()
            self.items.append(EvidenceItem(path, "shown", "open to the agent judge", len(data), None, sha256))


def _records(shape, evidence, task, attempt, skill, chance):
    def judged():
        results = [
            CriterionResult("quality", name, text, (MODEL,), float(chance.random() < skill), 1.0, reasoning=_REASONING)
            for name, text in shape.described(task).items()
        ]
        return {"reward": sum(result.value for result in results) / len(results)}, results

    own, name = f"{chance.getrandbits(80):020x}", f"task-{task:05}__{attempt}"
    rewards, criteria = judged()
    folder = f"{evidence.folder}/{'./' * task}" if shape.files else f"/jobs/job/{name}"
    which = {"id": own, "folder": folder, "stamp": own, "name": name, "task": f"task-{task:05}"}
    who = {"dataset": "legal", "agent": "claude-code", "model": "lab/model", "checksum": f"{task:064x}"}
    spent = {"agent_cost": 0.09, "agent_input_tokens": 38000, "agent_output_tokens": 730, "agent_seconds": 200.5}
    which["metadata"] = {"kind": f"kind-{task % 10}"}
    yield Trial(**which, **who, **spent, status="scored", rewards=rewards, dataset_criteria=criteria)
    call = {"provider": "openai", "path": "/v1/chat/completions", "model": MODEL, "request": evidence.request.sha256}
    usage = Usage(input=2000, output=100)
    yield StoredDocument(trial=own, read="output", sha256=evidence.output.sha256)
    for number, judge in enumerate(shape.judges):
        key = f"{own}{number}"
        yield CallStarted(id=key, at=0, caller=Caller(judge, own, key), **call)
        yield CallEnded(id=key, outcome="answered", reply=evidence.output.sha256, usage=usage, cost=0.01)
        rewards, criteria = judged()
        verdict = {"outcome": Scored(rewards), "criteria": criteria, "evidence": evidence.items}
        if task and chance.random() < 0.01:
            verdict = {"outcome": Failed("timeout", "no verdict in 600 s")}
        yield Judgment(
            attempt=key, trial=own, judge=judge, fingerprint="0", digest=own, stamp=own, limits="", at=0, **verdict
        )
