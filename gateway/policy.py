"""Which requests may reach a provider. Pure functions, and allow-lists throughout: providers keep adding
ways to make them fetch, store or spend."""

from collections.abc import Collection
from typing import Any, NamedTuple

from ..formats.providers import Api, Provider
from ..formats.strict_json import decode_strict


class Admitted(NamedTuple):
    api: Api
    model: str


class Refused(NamedTuple):
    field: str
    reason: str
    model: str | None = None


class _Forbidden(Exception):
    def __init__(self, field: str, reason: str) -> None:
        self.field, self.reason = field, reason


_SHARED_FIELDS = {"model", "messages", "temperature", "top_p", "tools", "tool_choice", "metadata"}
_FIELDS: dict[Api, set[str]] = {
    "chat": _SHARED_FIELDS
    | {"max_completion_tokens", "max_tokens", "reasoning_effort", "response_format", "seed", "stop"},
    "messages": _SHARED_FIELDS | {"max_tokens", "output_config", "stop_sequences", "system", "thinking", "top_k"},
}
_TOOL_TYPES: dict[Api, tuple[str | None, ...]] = {"chat": ("function", "custom"), "messages": (None, "custom")}
_MESSAGE_FIELDS = {"role", "content", "name", "refusal", "tool_calls", "tool_call_id"}
_PLAIN_PARTS = ("text", "refusal", "thinking", "redacted_thinking", "tool_use")


def admit(provider: Provider, models: Collection[str], path: str, body: bytes) -> Admitted | Refused:
    api = provider.endpoints.get(path)
    if api is None or api not in _FIELDS:
        return Refused("path", "not one of the provider's model endpoints")
    try:
        request = decode_strict(body.decode())
    except ValueError as error:
        return Refused("body", f"not strict JSON: {error}")
    model = request.get("model") if isinstance(request, dict) else None
    if not isinstance(model, str) or model not in models:
        return Refused("model", f"not one of {sorted(models)}", ascii(model)[:100].strip("'"))
    try:
        _check_request(api, request)
    except _Forbidden as forbidden:
        return Refused(ascii(forbidden.field)[:200].strip("'"), forbidden.reason, model)
    except RecursionError:
        return Refused("body", "nested too deeply", model)
    return Admitted(api, model)


def _check_request(api: Api, request: dict[str, Any]) -> None:
    _only(request, _FIELDS[api], "")
    for where, tool in _objects(request.get("tools"), "tools"):
        if tool.get("type") not in _TOOL_TYPES[api]:
            raise _Forbidden(f"{where}.type", "a tool that the provider would run")
    choice = request.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") not in ("auto", "any", "none", "tool", "function"):
        raise _Forbidden("tool_choice.type", "a tool that the provider would run")
    _check_content(request.get("system"), "system")
    for where, message in _objects(request.get("messages"), "messages"):
        _only(message, _MESSAGE_FIELDS, f"{where}.")
        _check_content(message.get("content"), f"{where}.content")


def _check_content(content: Any, field: str) -> None:
    if isinstance(content, str):
        return
    for where, part in _objects(content, field):
        match part:
            case {"type": kind} if kind in _PLAIN_PARTS and not part.keys() & {"image_url", "source"}:
                pass
            case {"type": "tool_result"}:
                _check_content(part.get("content"), f"{where}.content")
            case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:"):
                pass
            case {"type": "image" | "document", "source": {"type": "base64" | "text"}}:
                pass
            case _:
                raise _Forbidden(where, "content that the provider would have to fetch, or of an unknown type")


def _only(found: dict[str, Any], allowed: set[str], prefix: str) -> None:
    if unknown := found.keys() - allowed:
        raise _Forbidden(prefix + min(unknown), "not a field that the gateway lets through")


def _objects(value: Any, field: str) -> list[tuple[str, dict[str, Any]]]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise _Forbidden(field, "not a list of objects")
    return [(f"{field}[{index}]", item) for index, item in enumerate(value)]
