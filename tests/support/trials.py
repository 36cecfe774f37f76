"""Writes trials as Harbor stores them."""

import json
import uuid
from pathlib import Path

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def trajectory(*steps, **extra):
    numbered = [{"step_id": number, "message": "", **step} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.7", "agent": {"name": "agent", "version": "1"}, "steps": numbered, **extra}


def user(message):
    return {"source": "user", "message": message}


def agent(message="", tool=None, arguments=None, result=None, **observed):
    step = {"source": "agent", "message": message}
    if tool:
        step["tool_calls"] = [{"tool_call_id": "c1", "function_name": tool, "arguments": arguments or {}}]
    if result is not None or observed:
        step["observation"] = {"results": [{"source_call_id": "c1", "content": result, **observed}]}
    return step


def exception(kind):
    when = "2027-01-01T00:00:00Z"
    return {"exception_type": kind, "exception_message": "scripted", "exception_traceback": "", "occurred_at": when}


def manifest_entry(source, status="ok", kind="directory", **extra):
    return {"source": source, "destination": f"artifacts{source}", "type": kind, "status": status, **extra}


def write_trial(
    job,
    task="quorum",
    attempt=1,
    *,
    answer="The answer is 6.",
    reward=1.0,
    steps=None,
    files=None,
    dataset="judged",
    agent_name="claude-code",
    model="lab/model",
    details=None,
    **result,
):
    """`files` are the collected /app. Further keywords replace keys of result.json."""
    name = f"{task.rpartition('/')[2]}__a{attempt}"
    folder = job / name
    rewards = reward if reward is None or isinstance(reward, dict) else {"reward": reward}
    config = {
        "trial_name": name,
        "task": {"path": f"{dataset}/{task}", "source": dataset},
        "agent": {"name": agent_name, "model_name": model},
    }
    write(folder / "config.json", config)
    written = {
        "id": str(uuid.uuid4()),
        "task_name": task,
        "trial_name": name,
        "trial_uri": f"file:///jobs/{name}",
        "task_id": {"path": config["task"]["path"]},
        "source": dataset,
        "task_checksum": f"checksum-of-{task}",
        "config": config,
        "agent_info": {"name": agent_name, "version": "1", "model_info": model and {"name": model}},
        "verifier_result": rewards and {"rewards": rewards},
    }
    write(folder / "result.json", written | result)
    write(folder / "agent/trajectory.json", trajectory(*(steps or [user(f"Do the task {task}."), agent(answer)])))
    if rewards:
        write(folder / "verifier/reward.json", rewards)
    if details:
        write(folder / "verifier/reward-details.json", details)
    if files is not None:
        write(folder / "artifacts/manifest.json", [manifest_entry("/app")])
        (folder / "artifacts/app").mkdir(exist_ok=True)
        for path, content in files.items():
            write(folder / "artifacts/app" / path, content)
    return folder
