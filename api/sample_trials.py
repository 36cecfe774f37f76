"""Writes made-up attempts as Harbor stores real ones, for `hemra demo` and `hemra judge check`."""

import hashlib
import json
import uuid
from pathlib import Path
from typing import Any, NamedTuple


class SampleAttempt(NamedTuple):
    task: str
    instruction: str
    answer: str
    reward: float
    number: int = 1


def write_sample_trial(job: Path, attempt: SampleAttempt) -> None:
    name = f"{attempt.task}__{attempt.number}"
    call = {"tool_call_id": "1", "function_name": "write_file", "arguments": {"path": "/app/answer.md"}}
    steps: list[dict[str, Any]] = [
        {"source": "user", "message": attempt.instruction},
        {
            "source": "agent",
            "message": "I will save the answer.",
            "tool_calls": [call],
            "observation": {"results": [{"source_call_id": "1", "content": "Saved."}]},
        },
        {"source": "agent", "message": attempt.answer},
    ]
    agent = {"name": "sample-agent", "version": "1"}
    documents: dict[str, Any] = {
        "result.json": {
            "id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{job.name}/{name}")),
            "trial_name": name,
            "task_name": attempt.task,
            "task_checksum": hashlib.sha256(attempt.instruction.encode()).hexdigest(),
            "source": "sums",
            "agent_info": agent,
        },
        "agent/trajectory.json": {
            "schema_version": "ATIF-v1.7",
            "agent": agent,
            "steps": [step | {"step_id": number} for number, step in enumerate(steps, 1)],
        },
        "verifier/reward.json": {"reward": attempt.reward},
        "artifacts/manifest.json": [
            {"source": "/app", "destination": "artifacts/app", "type": "directory", "status": "ok"}
        ],
    }
    files = {file: json.dumps(document, indent=2) for file, document in documents.items()}
    for file, text in (files | {"artifacts/app/answer.md": attempt.answer}).items():
        path = job / name / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
