"""Readies the engine in a process that will be forked for every judgment."""

import importlib
import pkgutil

import msgspec

from ..formats.frames import Brief, ModelCall, ModelReply, encode_frame
from ..formats.rubric import Criterion, Group, JudgeTable, ModelJudge, Scoring
from .engine import grade

_ROUNDS = 12


class _Echo:
    def send(self, call: ModelCall) -> None:
        encode_frame(call)

    def receive(self) -> ModelReply:
        answer = {"score": "yes", "reasoning": ""}
        text = msgspec.json.encode({"first": answer, "second": answer}).decode()
        body = msgspec.json.encode({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
        return ModelReply(0, 200, body)


def warm_up() -> None:
    """Import all of the engine, whose files a sandbox cannot see, and run its usual path: what Python
    specialises and caches on first use would otherwise be redone, and copied, in every fork."""
    package = importlib.import_module(__package__)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{__package__}.{module.name}")
    criteria = [Criterion("?", name=name) for name in ("first", "second")]
    root = Group("", [ModelJudge("rubric.toml", JudgeTable("openai/gpt-5"), criteria, Scoring())], [])
    for _ in range(_ROUNDS):
        encode_frame(grade(root, "/", "/", Brief([__file__]), {}, _Echo()))
