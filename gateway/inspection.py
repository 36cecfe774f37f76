"""Walks a request's body to every place where a tool, an address or stored state can stand. It does not look
into schemas or tool arguments, where a property named `file_id` is harmless."""

from collections.abc import Callable, Collection
from typing import Any

from ..formats.providers import Api
from . import allowed
from .allowed import Risk

Object = dict[str, Any]

_UNKNOWN_FIELD = "not a field that the gateway lets through"


class Forbidden(Exception):
    def __init__(self, field: str, reason: str) -> None:
        self.field, self.reason = field, reason


class Inspection:
    """`check` raises `Forbidden`, or leaves what it found in the attributes."""

    def __init__(self, api: Api, allow: Collection[Risk]) -> None:
        self._api = api
        self._allow = allow
        self.risks: set[Risk] = set()
        self.images = 0
        self.has_documents = False

    def check(self, request: Object, more_fields: Collection[str]) -> None:
        for field in sorted(request.keys() - allowed.FIELDS[self._api]):
            if risk := allowed.RISKY_FIELDS[self._api].get(field):
                if request[field] is not None and request[field] is not False:
                    self.need(risk, field)
            elif field not in more_fields:
                raise Forbidden(field, _UNKNOWN_FIELD)
        for field in request.keys() & allowed.ORDINARY_VALUES.keys():
            if request[field] is not None and request[field] not in allowed.ORDINARY_VALUES[field]:
                self.need("extra_cost", field)
        _each(request, "tools", self._tool)
        if isinstance(request.get("tool_choice"), dict):
            _inside(request, "tool_choice", self._tool_choice)
        _each(request, "messages", self._message)
        if self._api == "messages":
            self._content(request, "system")
            _inside(request, "context_management", lambda managed: _each(managed, "edits", self._edit))
            _inside(request, "diagnostics", self._earlier_calls)
        else:
            _inside(request, "prompt_cache_options", self._earlier_calls)
        if self._api == "responses":
            _inside(request, "reasoning", self._reasoning)
            for field in ("input", "instructions"):
                if not isinstance(request.get(field), str):
                    _each(request, field, self._item)

    def need(self, risk: Risk, field: str, subject: str = "") -> None:
        if risk not in self._allow:
            raise Forbidden(field, f"{subject}{allowed.RISKS[risk]}, and {risk} is not allowed")
        self.risks.add(risk)

    def _tool(self, tool: Object) -> None:
        kind = _type(tool, "custom" if self._api == "messages" else "")
        match tool:
            case _ if self._api in allowed.CLIENT_TOOLS and allowed.CLIENT_TOOLS[self._api].fullmatch(kind):
                pass
            case {"type": "namespace"}:
                _each(tool, "tools", self._tool)
            case {"type": "shell", "environment": {"type": "local"}}:
                pass
            case {"type": "tool_search" | "video_read", "execution": "client"}:
                pass
            case _:
                # Claude Code drops a tool and carries on when an error has these words.
                self.need("hosted_tools", "type", f"Input tag '{kind[:60]}': ")
                if kind == "file_search":
                    self.need("stored_state", "type")
                if "model" in tool:
                    self.need("extra_cost", "model")

    def _tool_choice(self, choice: Object) -> None:
        if choice.get("type") == "allowed_tools":
            _each(choice, "tools", self._tool_choice)
            _inside(choice, "allowed_tools", lambda listed: _each(listed, "tools", self._tool_choice))
        elif _type(choice) not in allowed.TOOL_CHOICES:
            self.need("hosted_tools", "type")

    def _edit(self, edit: Object) -> None:
        if not _type(edit).startswith("clear_"):
            self.need("extra_cost", "type")

    def _earlier_calls(self, options: Object) -> None:
        for field in ("previous_message_id", "comparison_response_id"):
            if options.get(field) is not None:
                self.need("stored_state", field)

    def _reasoning(self, reasoning: Object) -> None:
        for field, value in reasoning.items():
            if value is not None and (field not in allowed.REASONING_FIELDS or (field, value) == ("mode", "pro")):
                self.need("extra_cost", field)

    def _message(self, message: Object) -> None:
        if not allowed.MESSAGE_FIELDS.issuperset(message):
            if message.get("audio") is not None:
                self.need("stored_state", "audio")
            _only(message, allowed.MESSAGE_FIELDS | {"audio"})
        self._content(message, "content")

    def _item(self, item: Object) -> None:
        """One of the Responses API's input items. With no type it is a message, or else a reference."""
        match kind := _type(item, "message" if "role" in item and "content" in item else "item_reference"):
            case "message" | "agent_message":
                self._content(item, "content")
            case "function_call_output" | "custom_tool_call_output":
                self._content(item, "output")
            case "computer_call_output":
                _inside(item, "output", self._part)
            case "additional_tools" | "tool_search_output":
                _each(item, "tools", self._tool)
            case "configuration_update":
                _inside(item, "reasoning", self._reasoning)
                _inside(item, "tools", self._tool_changes)
            case "reasoning":
                if item.get("id") and not item.get("encrypted_content") and not item.get("content"):
                    self.need("stored_state", "id")
                self._content(item, "content")
            case "shell_call":
                if item.get("environment") is not None:
                    self._tool({"type": "shell", "environment": item["environment"]})
            case "item_reference":
                self.need("stored_state", "id")
            case _ if allowed.HOSTED_ITEMS.fullmatch(kind):
                self.need("hosted_tools", "type")
            case _ if kind not in allowed.PLAIN_ITEMS:
                raise Forbidden("type", "not a kind of item that the gateway lets through")

    def _tool_changes(self, changes: Object) -> None:
        _only(changes, {"add", "replace", "remove"})
        _each(changes, "add", self._tool)
        _each(changes, "replace", self._tool)

    def _content(self, holder: Object, field: str) -> None:
        if not isinstance(holder.get(field), str):
            _each(holder, field, self._part)

    def _part(self, part: Object) -> None:
        kind = _type(part)
        media = {key for key in part.keys() & allowed.MEDIA_KEYS if part[key] is not None}
        match kind:
            case _ if kind in allowed.TEXT_PARTS:
                pass
            case "tool_result" | "search_result":
                media.discard("source")  # A search result's label, which nothing fetches.
                self._content(part, "content")
            case "compaction":
                _each(part, "tool_changes", self._part)
            case "tool_addition":
                _inside(part, "tool", self._added_tool)
            case "image" | "document":
                media.discard("source")
                _inside(part, "source", self._source)
            case "image_url" | "file":
                media.discard(kind)
                _inside(part, kind, self._file)
            case "input_image" | "input_file" | "computer_screenshot":
                media.clear()
                self._file(part)
            case "input_audio":
                self.need("extra_cost", "type")
            case "container_upload":
                media.discard("file_id")
                self.need("stored_state", "type")
            case _ if allowed.HOSTED_PARTS.fullmatch(kind):
                self.need("hosted_tools", "type")
            case _:
                raise Forbidden("type", "not a kind of content that the gateway lets through")
        if media:
            raise Forbidden(min(media), _UNKNOWN_FIELD)
        self.images += kind in ("image", "image_url", "input_image", "computer_screenshot")
        self.has_documents |= kind in ("document", "file", "input_file")

    def _added_tool(self, tool: Object) -> None:
        if "definition" in tool:
            _inside(tool, "definition", self._tool)
        elif _type(tool) != "tool_reference":
            self.need("hosted_tools", "type")

    def _source(self, source: Object) -> None:
        match _type(source):
            case "base64" | "text":
                _only(source, {"type", "media_type", "data"})
            case "content":
                self._content(source, "content")
            case "url":
                self.need("urls", "url")
            case "file":
                self.need("stored_state", "file_id")
            case _:
                raise Forbidden("type", "not a kind of source that the gateway lets through")

    def _file(self, file: Object) -> None:
        for field, value in file.items():
            if value is None or field in ("type", "detail", "filename", "format", "prompt_cache_breakpoint"):
                continue
            if field == "file_id":
                self.need("stored_state", field)
            elif field not in ("url", "image_url", "file_url", "file_data") or not isinstance(value, str):
                raise Forbidden(field, _UNKNOWN_FIELD)
            # A file's data may be bare base64, which has no colon.
            elif not value.startswith("data:") and (field != "file_data" or ":" in value):
                self.need("urls", field)


def _type(node: Object, default: str = "") -> str:
    kind = node.get("type")
    if kind is not None and not isinstance(kind, str):
        raise Forbidden("type", "not text")
    return default if kind is None else kind


def _only(node: Object, fields: Collection[str]) -> None:
    for field, value in node.items():
        if field not in fields and value is not None:
            raise Forbidden(field, _UNKNOWN_FIELD)


def _inside(holder: Object, field: str, check: Callable[[Object], None]) -> None:
    if (node := holder.get(field)) is None:
        return
    if not isinstance(node, dict):
        raise Forbidden(field, "not an object")
    try:
        check(node)
    except Forbidden as forbidden:
        raise Forbidden(f"{field}.{forbidden.field}", forbidden.reason) from None


def _each(holder: Object, field: str, check: Callable[[Object], None]) -> None:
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
