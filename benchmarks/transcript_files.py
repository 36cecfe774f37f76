"""Writes the same attempts in each format that `hemra run` imports."""

import csv
import json
import zipfile
from typing import NamedTuple

from workload import write

from support.trials import agent, trajectory, user

_ENDING = "I changed the code."


class Turn(NamedTuple):
    """What the agent said, the command that it ran, and what that printed."""

    id: str
    words: str
    command: str
    output: str

    @property
    def arguments(self):
        return {"command": self.command}


def draw_turns(steps, chance, count):
    """A random series of those real steps that have a tool call and its result."""
    usable = [step for step in steps if step.get("tool_calls") and step.get("observation", {}).get("results")]
    return [
        Turn(
            f"call_{number}",
            str(step.get("message", "")),
            json.dumps(step["tool_calls"][0]["arguments"]),
            str(step["observation"]["results"][0].get("content")),
        )
        for number, step in enumerate(chance.choices(usable, k=count))
    ]


def atif_steps(task, turns):
    return [user(task), *(agent(turn.words, "bash", turn.arguments, turn.output) for turn in turns), agent(_ENDING)]


def _chat(task, turns):
    messages = [{"role": "user", "content": task}]
    for turn in turns:
        function = {"name": "bash", "arguments": json.dumps(turn.arguments)}
        calls = [{"id": turn.id, "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": turn.words, "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": turn.id, "content": turn.output})
    return [*messages, {"role": "assistant", "content": _ENDING}]


def _write_lines(path, records):
    write(path, "".join(f"{json.dumps(record)}\n" for record in records))


def _own_records(attempts):
    return [{"task": task, "agent": "bot", "reward": 1, "messages": _chat(task, turns)} for task, turns in attempts]


def _json_lines(folder, attempts):
    _write_lines(folder / "answers.jsonl", _own_records(attempts))


def _json_array(folder, attempts):
    write(folder / "answers.json", _own_records(attempts))


def _csv(folder, attempts):
    rows = [record | {"messages": json.dumps(record["messages"])} for record in _own_records(attempts)]
    with write(folder / "answers.csv", "").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def _atif(folder, attempts):
    for task, turns in attempts:
        write(folder / f"{task}.json", trajectory(*atif_steps(task, turns)))


def _inspect(folder, attempts):
    with zipfile.ZipFile(write(folder / "log.eval", ""), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("header.json", json.dumps({"eval": {"task": "fix", "model": "lab/model", "task_id": "1"}}))
        for task, turns in attempts:
            sample = {"id": task, "messages": _chat(task, turns), "scores": {"match": {"value": "C"}}}
            archive.writestr(f"samples/{task}.json", json.dumps(sample))


def _claude_code(folder, attempts):
    for task, turns in attempts:
        said = [("user", task)]
        for turn in turns:
            call = {"type": "tool_use", "id": turn.id, "name": "Bash", "input": turn.arguments}
            said.append(("assistant", [{"type": "text", "text": turn.words}, call]))
            said.append(("user", [{"type": "tool_result", "tool_use_id": turn.id, "content": turn.output}]))
        records = (
            {"type": role, "sessionId": task, "uuid": str(number), "parentUuid": str(number - 1) if number else None}
            | {"message": {"id": f"msg_{number}", "role": role, "content": content}}
            for number, (role, content) in enumerate([*said, ("assistant", _ENDING)])
        )
        _write_lines(folder / f"{task}.jsonl", records)


def _codex(folder, attempts):
    for task, turns in attempts:
        items = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": task}]}]
        for turn in turns:
            call = {"type": "function_call", "name": "shell", "arguments": json.dumps(turn.arguments)}
            result = {"type": "function_call_output", "output": turn.output}
            items += [call | {"call_id": turn.id}, result | {"call_id": turn.id}]
        items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": _ENDING}]})
        records = ({"type": "response_item", "payload": item} for item in items)
        _write_lines(folder / f"rollout-{task}.jsonl", [{"type": "session_meta", "payload": {"id": task}}, *records])


def _swe_agent(folder, attempts):
    for task, turns in attempts:
        steps = [{"action": turn.command, "observation": turn.output, "thought": turn.words} for turn in turns]
        history = _chat(task, turns)
        for reply, turn in zip(history[1::2], turns, strict=False):
            reply["action"] = turn.command
        file = {"trajectory": steps, "history": history, "info": {"exit_status": "submitted"}}
        write(folder / task / f"{task}.traj", file)
    write(folder / "results.json", {"resolved_ids": [task for task, _ in attempts]})


def _mini_swe_agent(folder, attempts):
    for task, turns in attempts:
        info = {"model_stats": {}, "exit_status": "Submitted"}
        write(folder / task / f"{task}.traj.json", {"info": info, "messages": _chat(task, turns)})


def _openhands_events(task, turns):
    events = [{"source": "user", "action": "message", "args": {"content": task}}]
    for turn in turns:
        events.append({"source": "agent", "action": "run", "args": turn.arguments | {"thought": turn.words}})
        events.append({"source": "agent", "cause": len(events) - 1, "observation": "run", "content": turn.output})
    return [{"id": number, "timestamp": "2027-01-01T00:00:00", **event} for number, event in enumerate(events)]


def _openhands(folder, attempts):
    records = (
        {"instance_id": task, "history": _openhands_events(task, turns), "report": {"resolved": True}}
        for task, turns in attempts
    )
    _write_lines(folder / "output.jsonl", records)


def _tau_bench(folder, attempts):
    results = [{"task_id": task, "reward": 1, "traj": _chat(task, turns)} for task, turns in attempts]
    write(folder / "bot-airline.json", results)


def _terminal_bench(folder, attempts):
    outcome = {"is_resolved": True, "failure_mode": "unset"}
    rows = [{"trial_name": f"{task}.1", "task_id": task, "instruction": task, **outcome} for task, _ in attempts]
    write(folder / "results.json", {"results": rows})
    write(folder / "run_metadata.json", {"agent_name": "openhands", "model_name": "lab/model"})
    for row, (task, turns) in zip(rows, attempts, strict=True):
        write(folder / task / row["trial_name"] / "results.json", row)
        write(folder / task / row["trial_name"] / "agent-logs/events.json", _openhands_events(task, turns))


def _open_telemetry(folder, attempts):
    """Each attempt is one span, that of its last call."""
    spans = []
    for task, turns in attempts:
        messages = [{"role": "user", "parts": [{"type": "text", "content": task}]}]
        for turn in turns:
            call = {"type": "tool_call", "id": turn.id, "name": "bash", "arguments": turn.arguments}
            result = {"type": "tool_call_response", "id": turn.id, "response": turn.output}
            messages += [{"role": "assistant", "parts": [call]}, {"role": "tool", "parts": [result]}]
        reply = [{"role": "assistant", "parts": [{"type": "text", "content": _ENDING}]}]
        attributes = [
            {"key": f"gen_ai.{side}.messages", "value": {"stringValue": json.dumps(value)}}
            for side, value in (("input", messages), ("output", reply))
        ]
        spans.append({"traceId": task, "spanId": task, "attributes": attributes})
    write(folder / "traces.json", {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


WRITERS = {
    "JSON Lines": _json_lines,
    "a JSON array": _json_array,
    "CSV": _csv,
    "ATIF": _atif,
    "Inspect": _inspect,
    "Claude Code": _claude_code,
    "Codex": _codex,
    "SWE-agent": _swe_agent,
    "mini-swe-agent": _mini_swe_agent,
    "OpenHands": _openhands,
    "tau-bench": _tau_bench,
    "Terminal-Bench": _terminal_bench,
    "OpenTelemetry": _open_telemetry,
}
"""Each takes a folder, and a list of pairs of a task's name and its turns."""
