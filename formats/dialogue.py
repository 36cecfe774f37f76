"""Finds the task and the final answer in a trajectory, whichever agent wrote it."""

import re
from typing import Any, NamedTuple

import msgspec

from .atif import Step, Trajectory, text_of

_FINISH_TOOLS = frozenset(
    {"attempt_completion", "final_answer", "finish", "mark_task_complete", "submit", "task_complete"}
)
_ANSWER_ARGUMENTS = ("answer", "final_answer", "message", "result", "summary", "text", "final_thought")

# OpenHands without function calling writes its calls into the message.
_MARKUP_CALL = re.compile(r"(?:^|\n)<function=(\w+)>")
_MARKUP_MESSAGE = re.compile(r"<parameter=message>(.*?)(?:</parameter>|\Z)", re.S)


class Answer(NamedTuple):
    text: str
    finished: bool


def final_answer(trajectory: Trajectory) -> Answer | None:
    """The agent's last message, or None if it took no step."""
    finished = None
    for step in reversed(trajectory.steps):
        if step.source != "agent" or step.is_copied_context or step.is_sidechain:
            continue
        answer = _unwrap(step)
        if finished is None and (answer.text.strip() or step.tool_calls):
            finished = answer.finished
        if answer.text.strip():
            return Answer(answer.text, bool(finished))
    if not any(step.source == "agent" for step in trajectory.steps):
        return None
    return Answer("", finished is not False)


def opening_request(trajectory: Trajectory) -> str:
    """All that the user said before the agent's first step."""
    messages = []
    for step in trajectory.steps:
        if step.source == "agent":
            break
        text = text_of(step.message).strip()
        # Codex reports its shell and date as a user step.
        is_environment = text.startswith("<environment_context>") and text.endswith("</environment_context>")
        if step.source == "user" and text and not is_environment:
            messages.append(text)
    return "\n\n".join(messages)


def _unwrap(step: Step) -> Answer:
    message = text_of(step.message)
    for call in step.tool_calls or ():
        if call.function_name in _FINISH_TOOLS:
            return Answer(_answer_argument(call.arguments) or message, True)
    if step.tool_calls:
        return Answer(message, False)
    if markup := _MARKUP_CALL.search(message):
        thought = message[: markup.start()].strip()
        if markup[1] not in _FINISH_TOOLS:
            return Answer(thought or message, False)
        parameter = _MARKUP_MESSAGE.search(message, markup.end())
        return Answer(parameter[1].strip() if parameter else thought, True)
    return _terminus_turn(message) or Answer(message, True)


def _answer_argument(arguments: Any) -> str:
    if not isinstance(arguments, dict):
        return arguments if isinstance(arguments, str) else ""
    for name in _ANSWER_ARGUMENTS:
        if (value := arguments.get(name)) not in (None, ""):
            return value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return ""


class _TerminusTurn(msgspec.Struct):
    analysis: str
    plan: str
    commands: list[Any]
    task_complete: bool = False


def _terminus_turn(message: str) -> Answer | None:
    """Only Terminus's own envelope is unwrapped: other JSON may be the very answer asked for."""
    if '"commands"' not in message:
        return None
    try:
        turn = msgspec.json.decode(message[message.find("{") : message.rfind("}") + 1], type=_TerminusTurn)
    except (ValueError, RecursionError):
        return None
    return Answer(f"{turn.analysis}\n\n{turn.plan}", turn.task_complete)
