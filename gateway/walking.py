"""Steps through a decoded body, so that a refusal names the whole path to its field."""

from collections.abc import Callable, Collection
from typing import Any

Object = dict[str, Any]

UNKNOWN_FIELD = "not a field that the gateway lets through"


class Forbidden(Exception):
    def __init__(self, field: str, reason: str) -> None:
        self.field, self.reason = field, reason


def type_of(node: Object, default: str = "") -> str:
    kind = node.get("type")
    if kind is not None and not isinstance(kind, str):
        raise Forbidden("type", "not text")
    return default if kind is None else kind


def only(node: Object, fields: Collection[str]) -> None:
    for field, value in node.items():
        if field not in fields and value is not None:
            raise Forbidden(field, UNKNOWN_FIELD)


def inside(holder: Object, field: str, check: Callable[[Object], None]) -> None:
    if (node := holder.get(field)) is None:
        return
    if not isinstance(node, dict):
        raise Forbidden(field, "not an object")
    try:
        check(node)
    except Forbidden as forbidden:
        raise Forbidden(f"{field}.{forbidden.field}", forbidden.reason) from None


def each(holder: Object, field: str, check: Callable[[Object], None]) -> None:
    if (nodes := holder.get(field)) is None:
        return
    if not isinstance(nodes, list):
        raise Forbidden(field, "not a list")
    for index, node in enumerate(nodes):
        if not isinstance(node, dict):
            raise Forbidden(f"{field}[{index}]", "not an object")
        try:
            check(node)
        except Forbidden as forbidden:
            raise Forbidden(f"{field}[{index}].{forbidden.field}", forbidden.reason) from None
